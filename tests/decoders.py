"""Small decoders with past keys, written as exporters write them."""

import numpy as np
import onnx

from tests.graphs import model_of, normal

HEADS, KV_HEADS, SIZE, WORDS = 4, 2, 16, 50
CACHES = dict.fromkeys(("past_key", "past_value"), (KV_HEADS, SIZE))
_SIGNATURE = f"""g (int64[batch,new] input_ids, int64[batch,total] attention_mask,
    int64[batch,new] position_ids, float[batch,{KV_HEADS},past,{SIZE}] past_key,
    float[batch,{KV_HEADS},past,{SIZE}] past_value)
    => (float[] logits, float[] present_key, float[] present_value)"""
_PROJECTIONS = """
    x = Gather(words, input_ids)  q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)
    sizes = Shape(attention_mask)  total = Gather(sizes, one)"""
_END = "mixed = MatMul(y, wq)  out = Add(mixed, x)  logits = MatMul(out, head)"


def _turned(x):
    return f"""{x}1 = Reshape({x}, by_head)  {x}2 = Transpose<perm=[0,2,1,3]>({x}1)
        {x}_low = Slice({x}2, zeros, half, last)  {x}_high = Slice({x}2, half, whole, last)
        {x}_neg = Neg({x}_high)  {x}_rot = Concat<axis=-1>({x}_neg, {x}_low)
        {x}_cos = Mul({x}2, cos)  {x}_sin = Mul({x}_rot, sin)  {x}3 = Add({x}_cos, {x}_sin)"""


def _repeated(x):
    return f"""{x}_5 = Unsqueeze(present_{x}, twos)  {x}_all = Expand({x}_5, groups)
        {x}s = Reshape({x}_all, all_heads)"""


def _model(body, **more):
    width, angles = HEADS * SIZE, np.outer(np.arange(300), 0.5 ** np.arange(8)).astype(np.float32)
    weights = {
        "words": normal(WORDS, width),
        "wq": normal(width, width) / 6,
        "wk": normal(width, KV_HEADS * SIZE) / 6,
        "wv": normal(width, KV_HEADS * SIZE, seed=1) / 6,
        "head": normal(width, WORDS),
        "cos_table": np.cos(angles),
        "sin_table": np.sin(angles),
        "one": 1,
        "ones": [1],
    }
    text = f"{_SIGNATURE} {{ {_PROJECTIONS} {body} {_END} }}"
    return model_of(text, **weights, **more)


def as_pytorch_writes_it():
    body = f"""
        c = Gather(cos_table, position_ids)  cc = Concat<axis=-1>(c, c)  cos = Unsqueeze(cc, ones)
        s = Gather(sin_table, position_ids)  ss = Concat<axis=-1>(s, s)  sin = Unsqueeze(ss, ones)
        {_turned("q")} {_turned("k")}
        v1 = Reshape(v, by_head)  v2 = Transpose<perm=[0,2,1,3]>(v1)
        present_key = Concat<axis=2>(past_key, k3)  present_value = Concat<axis=2>(past_value, v2)
        b = Shape<end=1>(x)  all_heads = Concat<axis=0>(b, rest)
        {_repeated("key")} {_repeated("value")}
        old = Shape(past_key)  first = Gather(old, two)
        key_at = Range(zero, total, one)  new_at = Range(first, total, one)
        query_at = Unsqueeze(new_at, ones)  earlier = LessOrEqual(key_at, query_at)
        real = Cast<to=9>(attention_mask)  real4 = Unsqueeze(real, middle)
        seen = And(earlier, real4)  mask = Where(seen, nothing, hidden)
        turned = Transpose<perm=[0,1,3,2]>(keys)  raw = MatMul(q3, turned)
        scaled = Mul(raw, scale)  scores = Add(scaled, mask)  p = Softmax(scores)
        y4 = MatMul(p, values)  y5 = Transpose<perm=[0,2,1,3]>(y4)  y = Reshape(y5, merged)"""
    sizes = {"zero": 0, "two": 2, "zeros": [0], "twos": [2], "last": [-1], "middle": [1, 2]}
    sizes |= {"half": [SIZE // 2], "whole": [SIZE], "by_head": [0, 0, -1, SIZE]}
    sizes |= {"groups": [1, 1, 2, 1, 1], "rest": [HEADS, -1, SIZE], "merged": [0, 0, -1]}
    numbers = {"nothing": 0, "hidden": -3e38, "scale": SIZE**-0.5}
    return _model(body, **sizes, **{name: np.float32(n) for name, n in numbers.items()})


def as_onnxruntime_writes_it():
    model = _model(f"""
        sums = ReduceSum(attention_mask, ones)  less = Sub(sums, one)
        last = Cast<to=6>(less)  length = Cast<to=6>(total)
        y, present_key, present_value = com.microsoft.GroupQueryAttention
            <num_heads={HEADS}, kv_num_heads={KV_HEADS}, do_rotary=1>
            (q, k, v, past_key, past_value, last, length, cos_table, sin_table)""")
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model
