"""The part of Caffe's NetParameter that we read and write. Other binary fields survive as unknown fields."""

from __future__ import annotations

from typing import Any

from archdiff.generators.formats.protobuf_tables import Table, message_classes

FIELDS: Table = {
    "NetParameter": {
        "name": (1, "string"),
        "input": (3, "repeated string"),
        "input_dim": (4, "repeated int32"),
        "input_shape": (8, "repeated BlobShape"),
        "layer": (100, "repeated LayerParameter"),
    },
    "BlobShape": {"dim": (1, "packed int64")},
    "BlobProto": {"data": (5, "packed float"), "shape": (7, "BlobShape")},
    "LayerParameter": {
        "name": (1, "string"),
        "type": (2, "string"),
        "bottom": (3, "repeated string"),
        "top": (4, "repeated string"),
        "blobs": (7, "repeated BlobProto"),
        "concat_param": (104, "ConcatParameter"),
        "convolution_param": (106, "ConvolutionParameter"),
        "eltwise_param": (110, "EltwiseParameter"),
        "inner_product_param": (117, "InnerProductParameter"),
        "lrn_param": (118, "LRNParameter"),
        "pooling_param": (121, "PoolingParameter"),
        "power_param": (122, "PowerParameter"),
        "relu_param": (123, "ReLUParameter"),
        "softmax_param": (125, "SoftmaxParameter"),
        "slice_param": (126, "SliceParameter"),
        "prelu_param": (131, "PReLUParameter"),
        "reshape_param": (133, "ReshapeParameter"),
        "flatten_param": (135, "FlattenParameter"),
        "batch_norm_param": (139, "BatchNormParameter"),
        "elu_param": (140, "ELUParameter"),
        "scale_param": (142, "ScaleParameter"),
        "input_param": (143, "InputParameter"),
        # Interp comes from forks, which disagree on its number. It only ever goes into the prototxt, by name.
        "interp_param": (2143, "InterpParameter"),
    },
    "BatchNormParameter": {"use_global_stats": (1, "bool"), "eps": (3, "float")},
    "ConcatParameter": {"axis": (2, "int32")},
    "ConvolutionParameter": {
        "num_output": (1, "uint32"),
        "bias_term": (2, "bool"),
        "group": (5, "uint32"),
        "pad_h": (9, "uint32"),
        "pad_w": (10, "uint32"),
        "kernel_h": (11, "uint32"),
        "kernel_w": (12, "uint32"),
        "stride_h": (13, "uint32"),
        "stride_w": (14, "uint32"),
        "dilation": (18, "repeated uint32"),
    },
    "EltwiseParameter": {"operation": (1, "EltwiseOp"), "coeff": (2, "repeated float")},
    "ELUParameter": {"alpha": (1, "float")},
    "FlattenParameter": {"axis": (1, "int32")},
    "InnerProductParameter": {"num_output": (1, "uint32"), "bias_term": (2, "bool"), "axis": (5, "int32")},
    "InputParameter": {"shape": (1, "repeated BlobShape")},
    "InterpParameter": {
        "height": (1, "int32"),
        "width": (2, "int32"),
        "zoom_factor": (3, "int32"),
        "shrink_factor": (4, "int32"),
    },
    "LRNParameter": {"local_size": (1, "uint32"), "alpha": (2, "float"), "beta": (3, "float"), "k": (5, "float")},
    "PoolingParameter": {
        "pool": (1, "PoolMethod"),
        "kernel_h": (5, "uint32"),
        "kernel_w": (6, "uint32"),
        "stride_h": (7, "uint32"),
        "stride_w": (8, "uint32"),
        "pad_h": (9, "uint32"),
        "pad_w": (10, "uint32"),
        "global_pooling": (12, "bool"),
    },
    "PowerParameter": {"power": (1, "float"), "scale": (2, "float"), "shift": (3, "float")},
    "PReLUParameter": {"channel_shared": (2, "bool")},
    "ReLUParameter": {"negative_slope": (1, "float")},
    "ReshapeParameter": {"shape": (1, "BlobShape")},
    "ScaleParameter": {"axis": (1, "int32"), "num_axes": (2, "int32"), "bias_term": (4, "bool")},
    "SliceParameter": {"slice_point": (2, "repeated uint32"), "axis": (3, "int32")},
    "SoftmaxParameter": {"axis": (2, "int32")},
}
ENUMS = {"EltwiseOp": ("PROD", "SUM", "MAX"), "PoolMethod": ("MAX", "AVE", "STOCHASTIC")}

NetParameter: Any = message_classes("caffe", "proto2", FIELDS, ENUMS)["NetParameter"]
