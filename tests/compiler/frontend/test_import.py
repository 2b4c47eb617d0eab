import tracemalloc

import numpy as np
import onnx
import pytest

from npucli.compiler.frontend.importer import OnnxModel
from npucli.compiler.frontend.weights import read_tensor
from npucli.errors import BadInput
from npucli.runtime.engine import Engine
from tests.graphs import assert_close, compiled, launched, model_of, normal, oracle

BAD_GRAPHS = {
    "cycle": ("[one] a = Add(x, b)  [two] b = Relu(a)  y = Relu(b)", "'one' is part of a cycle"),
    "dangling": ("[lost] y = Add(x, ghost)", "'lost' reads 'ghost'"),
    "no output": ("z = Relu(x)", "No node produces the model's output 'y'"),
    "defined twice": ("y = Relu(x)  [again] y = Neg(x)", "'again' writes 'y'"),
    "shapes": ("[product] y = MatMul(x, x)", "MatMul node 'product': "),
    "types": ("n = Cast<to=7>(x)  [mixed] y = Add(x, n)", "Add node 'mixed': "),
    "declared type": ("[narrow] y = Cast<to=6>(x)", "declared as float32.*'narrow' gives int32"),
    "unknown operator": ("[odd] y = Frobnicate(x)", "Frobnicate node 'odd': "),
}


@pytest.mark.parametrize("name", BAD_GRAPHS)
def test_a_bad_graph_names_its_node(name):
    body, message = BAD_GRAPHS[name]
    with pytest.raises(BadInput, match=message):
        compiled(model_of(f"g (float[2,3] x) => (float[2,3] y) {{ {body} }}"))


def test_nodes_may_come_in_any_order():
    model = model_of("g (float[2] x) => (float[2] y) { y = Neg(a)  a = Exp(x) }")
    assert launched(compiled(model, level=0)) == ["Exp", "Neg"]


def test_a_dynamic_size_comes_from_another_input_or_the_batch():
    model = OnnxModel.parse(
        model_of("g (float[N,S] a, float[N,S] b) => (float[N,S] y) { y = Add(a, b) }")
    )
    assert model.graph({"a": (3, 5)}).inputs[1].shape == (3, 5)
    with pytest.raises(BadInput, match=r"'a' has the dynamic shape \[N,S\]") as refusal:
        model.graph({"N": (4,)})
    assert "--shape a=4,128" in refusal.value.hint
    with pytest.raises(BadInput, match=r"must have the shape \[N,S\], not \[3\]"):
        model.graph({"a": (3,)})


DATA_DEPENDENT = {
    "non-zero": """positive = Greater(x, zero)  where = NonZero(positive)  t = Transpose(where)
        picked = GatherND(x, t)  size = Shape(picked)  ones = Expand(one, size)
        y = Add(picked, ones)""",
    "scatter": """positive = Greater(x, zero)  where = NonZero(positive)  t = Transpose(where)
        picked = GatherND(x, t)  e = Exp(picked)  whole = ScatterND(x, t, e)
        y = MatMul(whole, x)""",
    "if": """peak = ReduceMax<keepdims=0>(x)  large = Greater(peak, one)
        y = If(large) <then_branch = t () => (float[?,?] a) { a = MatMul(x, x) },
                       else_branch = e () => (float[?,?] b) { b = Concat<axis=0>(x, x) }>""",
    "loop": """last, y = Loop(limit, going, x) <body = b (int64 i, bool c, float[4,4] v)
        => (bool again, float[4,4] next, float[4,4] row) {
            next = Add(v, x)  peak = ReduceMax<keepdims=0>(next)  again = Less(peak, ten)
            row = Relu(next) }>""",
    "sequence": """parts = SplitToSequence<keepdims=0>(x)  first = SequenceAt(parts, index)
        longer = SequenceInsert(parts, first)
        y = ConcatFromSequence<axis=1, new_axis=1>(longer)""",
    "list in a loop": """none = SequenceEmpty()
        last, all, rows = Loop(three, going, x, none) <body =
        b (int64 i, bool on, float[4,4] h, seq(float[4,4]) kept)
          => (bool still, float[4,4] next, seq(float[4,4]) more, float[4,4] row) {
            still = Identity(on)  next = Tanh(h)  more = SequenceInsert(kept, next)  row = Neg(h)
        }>  stacked = ConcatFromSequence<axis=0, new_axis=1>(all)  y = Sum(stacked, rows, last)""",
}
CONSTANTS = {"zero": np.float32(0), "one": np.float32(1), "ten": np.float32(10)}
CONSTANTS |= {"limit": np.int64(50), "going": np.True_, "index": np.int64(-2)}
CONSTANTS["three"] = np.int64(3)


def data_dependent(name):
    model = model_of(f"g (float[4,4] x) => (float y) {{ {DATA_DEPENDENT[name]} }}", **CONSTANTS)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


@pytest.mark.parametrize("name", DATA_DEPENDENT)
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 5e-3)])
def test_one_compiled_model_serves_data_that_changes_its_shapes(name, precision, tolerance):
    model = data_dependent(name)
    engine = Engine(compiled(model, precision=precision))
    for x in 3 * normal(4, 4), 0.2 * normal(4, 4, seed=1), -np.ones((4, 4), np.float32):
        assert_close(engine.run({"x": x}), oracle(model, {"x": x}), tolerance)


def test_a_branch_decided_by_shapes_is_compiled_in_line():
    model = model_of(
        """g (float[4,4] x) => (float[4,4] y) { size = Size(x)  large = Greater(size, limit)
            y = If(large) <then_branch = t () => (float[4,4] a) { a = Exp(x) },
                           else_branch = e () => (float[4,4] b) { b = Tanh(x) }> }""",
        **CONSTANTS,
    )
    assert launched(compiled(model)) == ["Tanh"]


def test_a_constant_too_large_to_fold_is_refused_at_once():
    body = "g (float x) => (float y) { a = ConstantOfShape(vast)  y = ReduceSum<keepdims=0>(a) }"
    with pytest.raises(BadInput, match=r"ConstantOfShape node .* of this host's memory"):
        Engine(compiled(model_of(body, vast=[1 << 24, 1 << 24])))


@pytest.fixture
def external(tmp_path):
    """A model in a folder of its own, with its weight in a file beside it."""
    path = tmp_path / "model" / "m.onnx"
    path.parent.mkdir()
    model = model_of("g (float[2,64] x) => (float[2,64] y) { y = MatMul(x, w) }", w=normal(64, 64))
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")
    return path


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())


def test_external_weights_are_read_on_demand(external):
    [weight] = OnnxModel.open(str(external)).graph().constants()
    assert weight.known is None
    assert np.array_equal(weight.value(), normal(64, 64))


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_a_weight_file_outside_the_folder_is_refused(external, tmp_path, way):
    outside = (external.parent / "weights.bin").rename(tmp_path / "weights.bin")
    (external.parent / "link.bin").symlink_to(outside)
    relocate(
        external, {"relative": "../weights.bin", "absolute": str(outside)}.get(way, "link.bin")
    )
    with pytest.raises(BadInput, match="outside the model's folder"):
        OnnxModel.open(str(external))


def test_a_short_or_missing_weight_file_is_refused(external):
    weights = external.parent / "weights.bin"
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(BadInput, match="truncated"):
        OnnxModel.open(str(external))
    weights.unlink()
    with pytest.raises(BadInput, match="is not in"):
        OnnxModel.open(str(external))


def test_a_damaged_model_runs_or_is_refused_and_never_crashes(tmp_path):
    from npucli.catalog.chips import load_chip
    from npucli.compiler.pipeline import compile_graph
    from tests.graphs import seeded

    path, random, chip = tmp_path / "m.onnx", np.random.default_rng(0), load_chip("910B3")
    for name in DATA_DEPENDENT:
        whole = data_dependent(name).SerializeToString()
        for length in range(0, len(whole), 7):
            path.write_bytes(whole[:length])
            with pytest.raises(BadInput, match="truncated"):
                OnnxModel.open(str(path))
        for _ in range(150):
            data = bytearray(whole)
            data[random.integers(len(data))] ^= 1 << random.integers(8)
            path.write_bytes(data)
            try:
                graph = OnnxModel.open(str(path)).graph()
                Engine(compile_graph(graph, chip)).run(seeded(graph))
            except BadInput as error:
                assert error.message and error.hint


@pytest.mark.parametrize("kind", ["FLOAT", "BFLOAT16", "FLOAT8E4M3FN", "INT4", "FLOAT4E2M1"])
def test_external_data_needs_no_length(tmp_path, kind):
    values = np.array([1, 2, 3, 4, 6]).astype(
        onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, kind))
    )
    proto = onnx.numpy_helper.from_array(values, "w")
    (tmp_path / "w.bin").write_bytes(proto.raw_data)
    onnx.external_data_helper.set_external_data(proto, "w.bin")
    proto.ClearField("raw_data")
    assert read_tensor(proto, str(tmp_path / "m.onnx")).value().tolist() == values.tolist()


def test_a_large_files_weights_are_read_only_when_they_are_needed(tmp_path):
    weights = {"w": normal(2048, 4200), "h": normal(200, 200).astype(np.float16)}
    model = model_of(
        "g (float[1,2048] x) => (float[] y, float16[] z) { y = MatMul(x, w)  z = Neg(h) }",
        **weights,
    )
    onnx.save(model, path := tmp_path / "large.onnx")
    tracemalloc.start()
    graph = OnnxModel.open(str(path)).graph()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6
    whole = path.read_bytes()
    path.rename(moved := tmp_path / "moved.onnx")
    assert all(np.array_equal(t.value(), weights[t.name]) for t in graph.constants())
    moved.write_bytes(whole[:-100])
    with pytest.raises(BadInput, match="has changed"):
        graph.constants()[0].value()
    with pytest.raises(BadInput, match="truncated"):
        OnnxModel.open(str(moved))
