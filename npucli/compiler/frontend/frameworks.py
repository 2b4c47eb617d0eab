"""A PyTorch module or a MindSpore cell as an ONNX model, by the framework's own exporter."""

import dataclasses
import inspect
import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np

from npucli.compiler.frontend.importer import OnnxModel
from npucli.compiler.ir import Tensor, invalid
from npucli.errors import NpuError
from npucli.host.folders import scratch_folder

# The newest that PyTorch's tracing exporter writes.
_OPSET = 20


def is_network(model: object) -> bool:
    return _is(model, "torch.nn", "Module") or _is(model, "mindspore.nn", "Cell")


def _is(model: object, module: str, name: str) -> bool:
    # Whoever has one has imported its framework.
    return module in sys.modules and isinstance(model, getattr(sys.modules[module], name))


def exported(network: Any, examples: Any, checkpoint: str | os.PathLike[str] | None) -> OnnxModel:
    """`examples` are one input, a tuple of them or a dict by name, and they fix the shapes."""
    name = type(network).__name__
    if examples is None:
        hint = "Give them next, as in load_graph(model, (x,))."
        raise invalid("missing_input", f"{name} needs example inputs.", hint)
    export = _from_torch if _is(network, "torch.nn", "Module") else _from_mindspore
    with scratch_folder("export") as folder:
        path = os.path.join(folder, "model.onnx")
        try:
            export(network, examples, os.path.expanduser(checkpoint or ""), path)
        except NpuError:
            raise
        except Exception as error:  # The user's own code runs here, and may raise anything.
            reason = f"{type(error).__name__}: {error}".strip().splitlines()[0]
            hint = "Check that it runs on the example inputs, and that its framework can export it."
            raise invalid("cannot_export", f"{name} cannot be exported. {reason}", hint) from error
        model = OnnxModel.open(path)
        # The folder goes, and with it any weight that has not been read.
        constants = {
            key: Tensor(key, tensor.dtype, tensor.shape, data=tensor.value())
            for key, tensor in model.constants.items()
        }
    return dataclasses.replace(model, name=name, constants=constants)


def _arguments(function: Any, examples: Any) -> inspect.BoundArguments:
    signature = inspect.signature(function)
    if isinstance(examples, Mapping):
        return signature.bind(**examples)
    return signature.bind(*(examples if isinstance(examples, tuple | list) else [examples]))


def _from_torch(module: Any, examples: Any, checkpoint: str, path: str) -> None:
    torch, trees = import_module("torch"), import_module("torch.utils._pytree")
    if checkpoint:
        module.load_state_dict(torch.load(checkpoint, map_location="cpu", weights_only=True))

    def tensors_in(tree: Any) -> dict[str, Any]:
        """By their paths, such as `past.0.1`."""
        return {
            ".".join(str(*dataclasses.astuple(key)) for key in keys): leaf
            for keys, leaf in trees.tree_leaves_with_path(tree)
            if torch.is_tensor(leaf)
        }

    examples = dict(examples) if isinstance(examples, Mapping) else examples
    examples = trees.tree_map_only(np.ndarray, torch.tensor, examples)
    is_scripted = isinstance(module, torch.jit.ScriptModule)
    call = _arguments((lambda *input: None) if is_scripted else module.forward, examples)
    leaves, form = trees.tree_flatten(dict(call.arguments))
    inputs = tensors_in(dict(call.arguments))

    def forward(*tensors: Any) -> dict[str, Any]:
        given = iter(tensors)
        filled = [next(given) if torch.is_tensor(leaf) else leaf for leaf in leaves]
        call.arguments.update(trees.tree_unflatten(filled, form))
        result = module(*call.args, **call.kwargs)
        return tensors_in(result if isinstance(result, Mapping) else {"output": result})

    # The exporter takes and gives tensors in a row, so the rest is bound or dropped here.
    flat = torch.nn.Sequential(module)
    flat.forward = lambda *tensors: tuple(forward(*tensors).values())
    with _evaluating(module), torch.no_grad(), warnings.catch_warnings():
        # The other exporter needs onnxscript too, and takes seconds for the smallest model.
        warnings.simplefilter("ignore", DeprecationWarning)
        example = tuple(inputs.values())
        outputs = [f"{name}.out" if name in inputs else name for name in forward(*example)]
        names = {"input_names": list(inputs), "output_names": outputs}
        network = module if is_scripted else flat.eval()
        torch.onnx.export(network, example, path, dynamo=False, opset_version=_OPSET, **names)


@contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    modes = {part: part.training for part in module.modules() if hasattr(part, "training")}
    # A transformer layer's fast path is one operator, which the exporter does not know.
    attention = import_module("torch.backends.mha")
    was_fast = attention.get_fastpath_enabled()
    attention.set_fastpath_enabled(False)
    module.eval()
    try:
        yield
    finally:
        attention.set_fastpath_enabled(was_fast)
        for part, training in modes.items():
            part.training = training


def _from_mindspore(cell: Any, examples: Any, checkpoint: str, path: str) -> None:
    mindspore = import_module("mindspore")
    if checkpoint:
        missed = mindspore.load_param_into_net(cell, mindspore.load_checkpoint(checkpoint))[0]
        if missed:
            message = f"{checkpoint} has no value for {', '.join(missed[:8])}."
            raise invalid("bad_weight_file", message, "Give the checkpoint of this network.")
    inputs = map(mindspore.Tensor, _arguments(cell.construct, examples).args)
    import_module("mindspore.onnx").export(cell, *inputs, file_name=path)
