"""Workloads whose shapes never repeat. `python -m tests.benchmarks.streams NAME WAY` runs one."""

import sys

import numpy as np

from tests.models.generation import generate
from tests.models.real import SMOLLM2_CACHES, inputs_for, model_path


def runner(name, way):
    """A function from inputs to outputs: onnxruntime's, or ours in this precision."""
    if way != "onnxruntime":
        import npucli

        compiled = npucli.compile(npucli.load_graph(model_path(name)), precision=way)
        return npucli.Executor(compiled).run
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(model_path(name)), options)
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(None, feeds), strict=True))


def _tokens(run):
    return generate(run, np.arange(100, 116)[None], 64, SMOLLM2_CACHES)


def _lengths(run):
    for length in np.random.default_rng(0).permutation(np.arange(8, 129))[:48]:
        yield run({name: value[:, :length] for name, value in inputs_for("minilm").items()})


WORKLOADS = {
    "smollm2": ("SmolLM2, 64 tokens", _tokens),
    "minilm": ("MiniLM, 48 new lengths", _lengths),
}

if __name__ == "__main__":
    for _ in WORKLOADS[sys.argv[1]][1](runner(*sys.argv[1:])):
        pass
