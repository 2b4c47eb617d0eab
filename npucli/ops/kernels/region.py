"""A product, attention or a pass over rows as one kernel with the quantisation around it.

Its steps are the model's own operators, so its result is theirs, bit for bit.
"""

from collections.abc import Sequence

from msgspec import Struct, structs

from npucli.ops import work
from npucli.ops.costs import traffic
from npucli.ops.declaration import Call, Cost, Outputs, bind, once_per_call, operator, require
from npucli.ops.kernels.chain import Step
from npucli.ops.tensors import Array, TensorType
from npucli.ops.work import Passes

DYNAMIC = "DynamicQuantizeLinear"
# In a kernel of their own these also convert to and from fp32, which steps in UB share.
CONVERSIONS = {
    "QuantizeLinear": Passes(2),
    "DequantizeLinear": Passes(2),
    "com.microsoft.QLinearAdd": Passes(4),
    "com.microsoft.QLinearMul": Passes(4),
}
# What the way out of L0C does to int32 sums at no cost, in this order.
_ON_THE_WAY_OUT = ("Cast", "Mul", "Add", "Relu", "QuantizeLinear")


class _Bound(Struct, eq=False):
    call: Call
    results: Outputs
    work: work.Work


@once_per_call
def _bind_steps(call: Call) -> list[_Bound]:
    """Slots number the inputs and then all the steps' results."""
    require(call.attrs["steps"], "A region must have a step", "none")
    types, steps = list(call.inputs), []
    for name, opset, attrs, slots in call.attrs["steps"]:
        operands = [None if slot < 0 else types[slot] for slot in slots]
        step = bind(name, opset, operands, attrs, 3 if name == DYNAMIC else 1).choose(call.prefer)
        results = step.infer()
        steps.append(_Bound(step, results, step.work(results)))
        types += results
    return steps


def _shape(call: Call) -> TensorType:
    return _bind_steps(call)[-1].results[0]


def _passes(steps: Sequence[_Bound], elements: int) -> Passes:
    """For each of so many elements. Steps on a scale or on a row's mean count for next to none."""
    simple = special = 0
    for step in steps:
        if isinstance(own := step.work, work.Vector):
            passes = CONVERSIONS.get(step.call.operator.name, own.passes)
            simple += passes.simple * own.elements
            special += passes.special * own.elements
    return Passes(round(simple / max(1, elements)), round(special / max(1, elements)))


def _work(call: Call, outputs: Outputs) -> work.Work:
    steps, moved = _bind_steps(call), traffic(call, outputs)
    cubes = [place for place, step in enumerate(steps) if step.work.unit == "cube"]
    if cubes[1:]:
        return structs.replace(_attention(steps[cubes[0]], steps[cubes[1]]), **moved)
    if cubes:
        return structs.replace(_product(call, steps, cubes[0]), **moved)
    vectors = [step.work for step in steps if isinstance(step.work, work.Vector)]
    main = max(vectors, key=lambda own: (own.reductions, own.kind == "pool", own.elements))
    reductions = sum(own.reductions for own in vectors)
    return structs.replace(
        main,
        kind="norm" if main.kind == "reduce" and outputs[0].size == main.elements else main.kind,
        dtype="float32",
        passes=_passes(steps, main.elements),
        reductions=reductions,
        **moved,
    )


def _attention(scores: _Bound, values: _Bound) -> work.Attention:
    first = scores.work
    assert isinstance(first, work.MatMul)
    return work.Attention(
        batch=1,
        heads=first.batch,
        kv_heads=first.batch,
        q_length=first.m,
        kv_length=first.n,
        head_size=max(first.k, values.results[0].shape[-1]),
        dtype=first.dtype,
        masked=True,
    )


def _product(call: Call, steps: Sequence[_Bound], place: int) -> work.Work:
    product, [result] = steps[place].work, steps[place].results
    assert isinstance(product, work.MatMul | work.Conv)
    tail = [step for step in steps[place + 1 :] if step.results[0].size == result.size]
    whole = [[t for t in step.call.operands if t.size == result.size] for step in tail]
    free = 0
    for name in _ON_THE_WAY_OUT if result.dtype.name == "int32" else ():
        if tail[free:] and tail[free].call.operator.name == name and len(whole[free]) == 1:
            free += 1
    converting = [step for step in tail[free:] if step.call.operator.name in CONVERSIONS]
    others = [step for step in tail[free:] if step.call.operator.name not in CONVERSIONS]
    epilogue = work.Epilogue(
        residual=any(operands[1:] for operands in whole),
        activation="Region" if tail[free:] else "QuantizeLinear",
        passes=_passes(others, result.size),
        conversions=2 + _passes(converting, result.size).simple,
    )
    prologue = None
    for step in steps[:place]:
        if step.call.operator.name in (DYNAMIC, "QuantizeLinear"):
            assert isinstance(step.work, work.Vector)
            prologue = step.work
    out_dtype = steps[-1].results[0].dtype.name
    return structs.replace(product, epilogue=epilogue, prologue=prologue, out_dtype=out_dtype)


@operator("FusedRegion", shape=_shape, cost=Cost(_work, "cube"))
def region(*inputs: Array, steps: Sequence[Step], call: Call) -> Array:
    values = list(inputs)
    for step, (*_, slots) in zip(_bind_steps(call), steps, strict=True):
        found = step.call.run(*(None if slot < 0 else values[slot] for slot in slots))
        values += (v.astype(t.dtype, copy=False) for v, t in zip(found, step.results, strict=True))
    return values[-1]
