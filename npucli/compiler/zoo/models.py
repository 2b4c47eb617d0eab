"""The table of built-in models. A new one is a function and a line here."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from msgspec import Struct

from npucli.compiler.ir import Graph, Tensor, invalid
from npucli.compiler.signature import Declared
from npucli.compiler.zoo import classics, mobilenets
from npucli.compiler.zoo.layers import Network
from npucli.compiler.zoo.resnets import resnet
from npucli.compiler.zoo.transformers import bert, vit
from npucli.errors import suggest
from npucli.ops.tensors import Shape


class Model(Struct, frozen=True):
    # Takes the network and the inputs, and gives the outputs by name.
    define: Callable[..., dict[str, Tensor]]
    # The default shape at batch 1, which all the inputs share.
    shape: Shape = (1, 3, 224, 224)
    inputs: tuple[str, ...] = ("input",)
    dtype: str = "float32"


_MODELS = {
    "resnet18": Model(partial(resnet, depths=(2, 2, 2, 2), bottleneck=False)),
    "resnet34": Model(partial(resnet, depths=(3, 4, 6, 3), bottleneck=False)),
    "resnet50": Model(partial(resnet, depths=(3, 4, 6, 3), bottleneck=True)),
    "resnet101": Model(partial(resnet, depths=(3, 4, 23, 3), bottleneck=True)),
    "resnet152": Model(partial(resnet, depths=(3, 8, 36, 3), bottleneck=True)),
    "wide_resnet50_2": Model(partial(resnet, depths=(3, 4, 6, 3), bottleneck=True, widen=2)),
    "wide_resnet101_2": Model(partial(resnet, depths=(3, 4, 23, 3), bottleneck=True, widen=2)),
    "alexnet": Model(classics.alexnet),
    "vgg16": Model(classics.vgg16),
    "inception_v3": Model(classics.inception_v3, (1, 3, 299, 299)),
    "mobilenet_v1": Model(mobilenets.mobilenet_v1),
    "mobilenet_v2": Model(mobilenets.mobilenet_v2),
    "mobilenet_v3_small": Model(
        partial(mobilenets.mobilenet_v3, blocks=mobilenets.V3_SMALL, features=1024)
    ),
    "mobilenet_v3_large": Model(
        partial(mobilenets.mobilenet_v3, blocks=mobilenets.V3_LARGE, features=1280)
    ),
    "bert-base": Model(bert, (1, 128), ("input_ids", "attention_mask", "token_type_ids"), "int64"),
    **{
        f"vit_base_patch{patch}_{side}": Model(partial(vit, patch=patch), (1, 3, side, side))
        for patch, side in ((8, 224), (16, 224), (16, 384), (32, 224), (32, 384))
    },
}


def names() -> list[str]:
    return list(_MODELS)


def usual_shape(name: str) -> Shape:
    return _MODELS[name].shape


def signature(name: str) -> list[Declared]:
    model = _MODELS[name]
    sizes = ("batch", "sequence") if len(model.shape) == 2 else ("batch", 3, "height", "width")
    return [Declared(key, np.dtype(model.dtype), sizes) for key in model.inputs]


def _input_shape(name: str, model: Model, shapes: Mapping[str, Sequence[int]]) -> Shape:
    example = f"--shape {model.inputs[0]}={','.join(map(str, model.shape))}"
    for unknown in shapes.keys() - model.inputs:
        hint = f"{suggest(unknown, model.inputs)}Its inputs are {', '.join(model.inputs)}."
        raise invalid("unknown_input", f"{name} has no input {unknown!r}.", hint)
    given = {tuple(shape) for shape in shapes.values()} or {model.shape}
    if len(given) > 1:
        listed = " and ".join(str(list(shape)) for shape in sorted(given))
        message = f"The inputs of {name} must have one shape, not {listed}."
        raise invalid("bad_shape", message, f"Give one for them all, as in {example}.")
    [shape] = given
    if len(shape) != len(model.shape) or min(shape) < 1:
        message = f"{name} needs an input of {len(model.shape)} positive sizes, not {list(shape)}."
        raise invalid("bad_shape", message, f"For example: {example}.")
    if len(shape) == 4 and shape[1] != model.shape[1]:
        message = f"{name} needs images of {model.shape[1]} channels first, not {list(shape)}."
        raise invalid("bad_shape", message, f"For example: {example}.")
    return shape


def build(
    name: str, batch: int | None = None, shapes: Mapping[str, Sequence[int]] | None = None
) -> Graph:
    """Make a model's float32 graph. No weights are made until something computes with them."""
    if name not in _MODELS:
        hint = f"{suggest(name, _MODELS)}The built-in models are {', '.join(_MODELS)}."
        raise invalid("unknown_model", f"There is no built-in model {name!r}.", hint)
    model, net = _MODELS[name], Network(name)
    shape = _input_shape(name, model, shapes or {})
    inputs = [net.input(key, (batch or shape[0], *shape[1:]), model.dtype) for key in model.inputs]
    return net.finish(model.define(net, *inputs))
