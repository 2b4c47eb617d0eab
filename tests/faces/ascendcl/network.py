"""A small model, and onnxruntime's answers for it."""

import onnx

from tests.graphs import model_of, normal, oracle

FIXED = "--input_shape=x:1,3,8,8"
FP32 = "--precision_mode=force_fp32"


def network():
    text = """net (float[N,3,H,W] x) => (float[N,4] y, float[N,4,H,W] map) {
        [conv] c = Conv <pads = [1, 1, 1, 1]> (x, w)
        [relu] map = Relu (c)
        [pool] p = GlobalAveragePool (map)
        [flat] y = Flatten (p)
    }"""
    return model_of(text, w=normal(4, 3, 3, 3))


def save_network(path):
    onnx.save(network(), path)


def expected(x):
    return list(oracle(network(), {"x": x}).values())
