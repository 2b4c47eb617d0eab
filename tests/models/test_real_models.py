"""Real weights through the command line, against onnxruntime."""

import functools

import numpy as np
import pytest

import npucli
from tests.graphs import assert_close, cosine, oracle
from tests.models.generation import generate
from tests.models.real import SMOLLM2_CACHES, Unavailable, inputs_for, model_path

pytestmark = pytest.mark.slow


def path_of(name):
    try:
        return model_path(name)
    except Unavailable as reason:
        pytest.skip(str(reason))


@functools.cache
def expected(name):
    return oracle(model_path(name), inputs_for(name))


@pytest.fixture
def run(npu, tmp_path):
    def run(name, options):
        path = path_of(name)
        inputs, output = tmp_path / "in.npz", tmp_path / "out.npz"
        np.savez(inputs, **inputs_for(name))
        report = npu.json(f"run --no-fallback {options}", path, "--input", inputs, "-o", output)
        assert report["overflow"] is None
        with np.load(output) as arrays:
            return dict(arrays)

    return run


def least_cosine(ours, name):
    return min(cosine(ours[key], theirs) for key, theirs in expected(name).items())


@pytest.mark.parametrize("level", range(4))
@pytest.mark.parametrize("name", ["minilm", "resnet50", "bert-base", "gpt2"])
def test_every_level_agrees(run, name, level):
    assert_close(run(name, f"-O {level} --precision fp32"), expected(name), tolerance=1e-3)
    assert least_cosine(run(name, f"-O {level}"), name) >= 0.999


@pytest.mark.parametrize("level", range(4))
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_quantised_model_agrees(run, level, precision):
    ours = run("minilm-int8", f"-O {level} --precision {precision}")
    assert least_cosine(ours, "minilm-int8") >= 0.98


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("vit-base", ""),
        ("t5-encoder", ""),
        ("distilbert", ""),
        ("minilm", "--precision bf16"),
        ("minilm", "--exact"),
        ("resnet50", "--exact"),
        ("minilm", "-i 0-3"),
        ("gpt2", "-i 0-2"),
        ("resnet50", "-i 0-1"),
    ],
)
def test_other_models_and_ways_agree(run, name, options):
    assert least_cosine(run(name, options), name) >= 0.999


def without_shapes(name, npu, precision):
    compiled = npucli.compile(npucli.load_graph(path_of(name)), precision=precision)
    return npucli.Executor(compiled, npucli.Context(state=npu.state))


@pytest.mark.parametrize("name", ["minilm", "minilm-int8", "gpt2", "t5-encoder", "distilbert"])
def test_one_compile_serves_every_length(npu, name):
    executor = without_shapes(name, npu, "fp16")
    for length in 1, 110, 9:
        feeds = {key: value[:, :length] for key, value in inputs_for(name).items()}
        ours = executor.run(feeds)
    for key, theirs in oracle(path_of(name), feeds).items():
        assert cosine(ours[key], theirs) >= (0.98 if "int8" in name else 0.999)
    assert executor.last_run.compilations == 1


def test_a_language_model_generates_from_one_compile(npu):
    executor = without_shapes("smollm2", npu, "fp32")
    *_, (feeds, ours) = generate(executor.run, np.arange(100, 106)[None], 4, SMOLLM2_CACHES)
    assert_close(ours, oracle(path_of("smollm2"), feeds), tolerance=1e-3)
    assert executor.last_run.compilations == 1
