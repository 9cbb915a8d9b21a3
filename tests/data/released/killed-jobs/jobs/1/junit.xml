<?xml version="1.0" encoding="utf-8"?>
<testsuites name="archdiff">
  <testsuite name="archdiff" tests="5" failures="1" errors="1" skipped="3" time="1.360">
    <properties>
      <property name="seeds" value="0" />
    </properties>
    <testcase classname="archdiff.faulty.native" name="empty-scale[onnx]" time="0.039">
      <skipped type="findings" message="16 pass, 4 fail; see findings 266fae7e" />
      <system-out>16 pass, 4 fail</system-out>
    </testcase>
    <testcase classname="archdiff.faulty.native" name="batchnorm-first[onnx]" time="0.024">
      <skipped type="findings" message="19 fail; see findings 266fae7e" />
      <system-out>19 fail</system-out>
    </testcase>
    <testcase classname="archdiff.faulty.native" name="reshape-pad[onnx]" time="0.034">
      <skipped type="findings" message="18 pass, 1 fail; see findings 266fae7e" />
      <system-out>18 pass, 1 fail</system-out>
    </testcase>
    <testcase classname="archdiff.findings.faulty" name="266fae7e" time="0.000">
      <failure type="mismatch" message="faulty on native: wrong values in BatchNormalization">[266fae7e] faulty on native: wrong values in BatchNormalization
  Runtime: faulty 1.32.0
  Architecture: native
  Format: onnx
  Failure: mismatch, at stage run
  Cause: runtime (the runtime itself is at fault)
  First wrong node: BatchNormalization, which makes t1
  Seen: 24 times, first in empty-scale-0-1
  Model:
    t0 = input float32[1,1,2,2]
    c0 = constant float32[1] = 0.82177013, raw
    c1 = constant float32[1] = 0.82177013, raw
    c2 = constant float32[1] = 0.82177013, raw
    c3 = constant float32[1] = 1.9834927, raw
    t1 = BatchNormalization(t0, c0, c1, c2, c3)
  Expected against actual:
    t1: float32[1,1,2,2], 4 of 4 elements wrong
      index      expected      actual     allowed error
      [0,0,0,0]  0.821770132   100.82177  2e-06
      [0,0,0,1]  -0.463688997  99.53631   7.7e-06
      [0,0,1,0]  -1.2647513    98.73525   1.2e-05
      [0,0,1,1]  -1.35033487   98.649666  1.2e-05
  Message:
    4 of 4 elements differ; at [0, 0, 0, 0] expected 0.821770132 ± 2e-06, got 100.82177
  Evidence:
    - It fails on native, which is this machine's own CPU.
    - With optimizations off: mismatch (4 of 4 elements differ; at [0, 0, 0, 0] expected 0.821770132 ± 2e-06, got 100.82177).
  Repeat:
    archdiff replay killed-jobs/jobs/1/findings/266fae7e</failure>
    </testcase>
    <testcase classname="archdiff.run" name="complete" time="0.000">
      <error type="incomplete" message="The run is incomplete; it has 1 new finding." />
    </testcase>
  </testsuite>
</testsuites>
