<?xml version="1.0" encoding="utf-8"?>
<testsuites name="archdiff">
  <testsuite name="archdiff" tests="15" failures="6" errors="0" skipped="7" time="15.330">
    <properties>
      <property name="seeds" value="0" />
    </properties>
    <testcase classname="archdiff.opencv.s390x" name="batchnorm-first[onnx]" time="0.097">
      <skipped type="findings" message="4 fail; see findings 30c47425" />
      <system-out>4 fail</system-out>
    </testcase>
    <testcase classname="archdiff.opencv.s390x" name="batchnorm-first[graphdef]" time="0.127">
      <skipped type="findings" message="4 fail; see findings fd76113b, 89346aa5" />
      <system-out>4 fail</system-out>
    </testcase>
    <testcase classname="archdiff.opencv.s390x" name="batchnorm-first[caffe]" time="0.227">
      <system-out>4 pass</system-out>
    </testcase>
    <testcase classname="archdiff.opencv.s390x" name="empty-scale[onnx]" time="0.064">
      <skipped type="findings" message="4 fail; see findings 30c47425" />
      <system-out>4 fail</system-out>
    </testcase>
    <testcase classname="archdiff.opencv.s390x" name="empty-scale[graphdef]" time="0.062">
      <skipped type="findings" message="4 fail; see findings 89346aa5" />
      <system-out>4 fail</system-out>
    </testcase>
    <testcase classname="archdiff.opencv.s390x" name="empty-scale[caffe]" time="0.032">
      <skipped type="findings" message="4 fail; see findings 0a2a6dd1" />
      <system-out>4 fail</system-out>
    </testcase>
    <testcase classname="archdiff.opencv.s390x" name="reshape-pad[onnx]" time="0.058">
      <skipped type="findings" message="4 fail; see findings d475354a" />
      <system-out>4 fail</system-out>
    </testcase>
    <testcase classname="archdiff.opencv.s390x" name="reshape-pad[graphdef]" time="0.058">
      <skipped type="findings" message="3 fail, 1 unsupported; see findings fd76113b, 22cbc936" />
      <system-out>3 fail, 1 unsupported</system-out>
    </testcase>
    <testcase classname="archdiff.opencv.s390x" name="reshape-pad[caffe]" time="0.035">
      <system-out>3 pass</system-out>
    </testcase>
    <testcase classname="archdiff.findings.opencv" name="30c47425" time="0.000">
      <failure type="mismatch" message="opencv on s390x: wrong values in BatchNormalization">[30c47425] opencv on s390x: wrong values in BatchNormalization
  Runtime: opencv 4.10.0
  Architecture: s390x
  Format: onnx
  Failure: mismatch, at stage run
  Cause: byte-order (data is read or written in the wrong byte order)
  Needs: raw tensors, which it reads in the machine's byte order
  First wrong node: BatchNormalization, which makes t0
  Seen: 8 times, first in batchnorm-first-0-0
  Model:
    x0 = input float32[1,1,2,2]
    c0 = constant float32[1] = 0.82177013, raw
    c1 = constant float32[1] = 0.82177013, raw
    c2 = constant float32[1] = 0.82177013, raw
    c3 = constant float32[1] = 1.9834927, raw
    t0 = BatchNormalization(x0, c0, c1, c2, c3)
  Expected against actual:
    t0: float32[1,1,2,2], 4 of 4 elements wrong
      index      expected      actual          allowed error
      [0,0,0,0]  0.821770132   -4.3827734e-32  2e-06
      [0,0,0,1]  -0.463688997  7.321783e-32    7.7e-06
      [0,0,1,0]  -1.2647513    1.4615737e-31   1.2e-05
      [0,0,1,1]  -1.35033487   1.5395005e-31   1.2e-05
  Message:
    4 of 4 elements differ; at [0, 0, 0, 0] expected 0.821770132 ± 2e-06, got -4.38277338e-32
  Evidence:
    - The control, opencv 4.10.0 on x86_64: right.
    - With the file's raw tensors byte-swapped, s390x gives what the control gave. So it reads little-endian data as big-endian: -1.6800825e-34 is the float32 0.82177013 with its bytes reversed.
  Repeat:
    archdiff replay report/findings/30c47425</failure>
    </testcase>
    <testcase classname="archdiff.findings.opencv" name="fd76113b" time="0.000">
      <failure type="error" message="opencv on s390x: error while loading Mean">[fd76113b] opencv on s390x: error while loading Mean
  Runtime: opencv 4.10.0
  Architecture: s390x
  Format: graphdef
  Failure: error, at stage load
  Cause: byte-order (data is read or written in the wrong byte order)
  Needs: raw tensors, which it reads in the machine's byte order
  First wrong node: GlobalAveragePool, which makes t1
  Seen: 4 times, first in batchnorm-first-0-0
  Model:
    t0 = input float32[1,1,2,3]
    t1 = GlobalAveragePool(t0)
  Message:
    OpenCV(4.10.0) ./modules/dnn/src/tensorflow/tf_importer.cpp:2522: error: (-213:The function/feature is not implemented) Unsupported mode of reduce_mean or reduce_sum operation. in function 'parseMean'
  Evidence:
    - The control, opencv 4.10.0 on x86_64: right.
    - With the file's raw tensors byte-swapped, s390x gives what the control gave. So it reads little-endian data as big-endian: 16777216 is the int32 1 with its bytes reversed.
  Repeat:
    archdiff replay report/findings/fd76113b</failure>
    </testcase>
    <testcase classname="archdiff.findings.opencv" name="89346aa5" time="0.000">
      <failure type="mismatch" message="opencv on s390x: wrong values in Conv2D">[89346aa5] opencv on s390x: wrong values in Conv2D
  Runtime: opencv 4.10.0
  Architecture: s390x
  Format: graphdef
  Failure: mismatch, at stage run
  Cause: byte-order (data is read or written in the wrong byte order)
  Needs: raw tensors, which it reads in the machine's byte order
  First wrong node: Conv, which makes t1
  Seen: 6 times, first in empty-scale-0-1
  Model:
    t0 = input float32[1,1,2,2]
    c0 = constant float32[1,1,1,1] = 0.27392337, raw
    t1 = Conv(t0, c0)
  Expected against actual:
    Conv2D: float32[1,2,2,1], 4 of 4 elements wrong
      index      expected      actual         allowed error
      [0,0,0,0]  0.225102042   -1.43162e-10   4e-08
      [0,0,1,0]  -0.378364788  2.4063512e-10  6.8e-08
      [0,1,0,0]  -0.7544285    4.798068e-10   1.3e-07
      [0,1,1,0]  -0.79460624   5.053593e-10   1.4e-07
  Message:
    4 of 4 elements differ; at [0, 0, 0, 0] expected 0.225102042 ± 4e-08, got -1.43161996e-10
  Evidence:
    - The control, opencv 4.10.0 on x86_64: right.
    - With the file's raw tensors byte-swapped, s390x gives what the control gave. So it reads little-endian data as big-endian: -1.7421173e-10 is the float32 0.27392337 with its bytes reversed.
  Repeat:
    archdiff replay report/findings/89346aa5</failure>
    </testcase>
    <testcase classname="archdiff.findings.opencv" name="0a2a6dd1" time="0.000">
      <failure type="error" message="opencv on s390x: error while running Scale">[0a2a6dd1] opencv on s390x: error while running Scale
  Runtime: opencv 4.10.0
  Architecture: s390x
  Format: caffe
  Failure: error, at stage run
  Cause: runtime (the runtime itself is at fault)
  First wrong node: Scale, which makes t0
  Seen: 4 times, first in empty-scale-0-1
  Model:
    x0 = input float32[1,1,2,2]
    t0 = Scale(x0)
  Message:
    error: OpenCV(4.10.0) ./modules/dnn/src/layers/scale_layer.cpp:72: error: (-215:Assertion failed) (inputs.size() == 2 &amp;&amp; blobs.empty()) || blobs.size() == (int)hasWeights + (int)hasBias in function 'finalize'
  Evidence:
    - The control, opencv 4.10.0 on x86_64: error (error: OpenCV(4.10.0) ./modules/dnn/src/layers/scale_layer.cpp:72: error: (-215:Assertion failed) (inputs.size() == 2 &amp;&amp; blobs.empty()) || blobs.size() == (int)).
    - With optimizations off: error (error: OpenCV(4.10.0) ./modules/dnn/src/layers/scale_layer.cpp:72: error: (-215:Assertion failed) (inputs.size() == 2 &amp;&amp; blobs.empty()) || blobs.size() == (int)).
  Repeat:
    archdiff replay report/findings/0a2a6dd1</failure>
    </testcase>
    <testcase classname="archdiff.findings.opencv" name="d475354a" time="0.000">
      <failure type="error" message="opencv on s390x: error while running AveragePool, Reshape, Reshape, Pad, Conv">[d475354a] opencv on s390x: error while running AveragePool, Reshape, Reshape, Pad, Conv
  Runtime: opencv 4.10.0
  Architecture: s390x
  Format: onnx
  Failure: error, at stage run
  Cause: byte-order (data is read or written in the wrong byte order)
  Needs: raw tensors, which it reads in the machine's byte order
  Seen: 4 times, first in reshape-pad-0-2
  Model:
    x0 = input float32[1,2,5,5]
    c0 = constant int64[2] = 1, 2, raw
    c1 = constant int64[4] = 1, 2, 1, 1, raw
    c2 = constant int64[8] = 0, 0, 1, 1, 0, 0, 1, 1, raw
    c3 = constant float32[2,2,3,3], raw
    t0 = AveragePool(x0) kernel_shape=[5, 5]
    t1 = Reshape(t0, c0)
    t2 = Reshape(t1, c1)
    t3 = Pad(t2, c2)
    t4 = Conv(t3, c3) kernel_shape=[3, 3], pads=[0, 0, 0, 0], group=1
  Message:
    error: OpenCV(4.10.0) ./modules/core/src/matrix.cpp:1240: error: (-209:Sizes of input arguments do not match) Requested and source matrices have different count of elements in function 'reshape'
  Evidence:
    - The control, opencv 4.10.0 on x86_64: right.
    - With the file's raw tensors byte-swapped, s390x gives what the control gave. So it reads little-endian data as big-endian: 72057594037927936 is the int64 1 with its bytes reversed.
  Repeat:
    archdiff replay report/findings/d475354a</failure>
    </testcase>
    <testcase classname="archdiff.findings.opencv" name="22cbc936" time="0.000">
      <failure type="error" message="opencv on s390x: error while running Pad">[22cbc936] opencv on s390x: error while running Pad
  Runtime: opencv 4.10.0
  Architecture: s390x
  Format: graphdef
  Failure: error, at stage run
  Cause: byte-order (data is read or written in the wrong byte order)
  Needs: raw tensors, which it reads in the machine's byte order
  First wrong node: Pad, which makes t1
  Seen: 1 time, first in reshape-pad-0-8
  Model:
    t0 = input float32[1,1,1,1]
    c1 = constant int64[8] = 0, 0, 1, 1, 0, 0, 1, 1, raw
    t1 = Pad(t0, c1)
  Message:
    error: OpenCV(4.10.0) ./modules/core/src/alloc.cpp:73: error: (-4:Insufficient memory) Failed to allocate 4503599895805956 bytes in function 'OutOfMemoryError'
  Evidence:
    - The control, opencv 4.10.0 on x86_64: right.
    - With the file's raw tensors byte-swapped, s390x gives what the control gave. So it reads little-endian data as big-endian: 16777216 is the int32 1 with its bytes reversed.
  Repeat:
    archdiff replay report/findings/22cbc936</failure>
    </testcase>
  </testsuite>
</testsuites>
