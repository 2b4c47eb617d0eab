"""The target, operands and compiler options that `run`, `profile` and `compile` share."""

import os
import re
from collections.abc import Callable, Iterable
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from npucli.cli.base import App
from npucli.cli.options import Number, with_options
from npucli.errors import BadInput

if TYPE_CHECKING:
    from npucli.compiler.options import Options
    from npucli.compiler.targets import Given, Target
    from npucli.server import Which

F = Callable[..., Any]

_SHAPE = r"[\[(]?\s*[0-9]{1,12}(?:\s*[x×,*]\s*[0-9]{1,12}){0,15}\s*,?[\])]?"

_OPTIONS = (
    click.argument("target", type=click.Path(), required=False, metavar="TARGET"),
    click.argument("operands", nargs=-1, type=click.Path(), metavar="[OPERAND]..."),
    click.option("--model", type=click.Path(), metavar="TARGET", help="The TARGET, as an option."),
    click.option(
        "--input",
        "inputs",
        multiple=True,
        metavar="NAME=FILE",
        help="An input's values: .npy, .npz, .pb, raw .bin, or a buffer's handle.",
    ),
    click.option(
        "--shape",
        "--dim",
        "shapes",
        multiple=True,
        metavar="NAME=1,128",
        help="An input's shape, or the size of a named dimension in all inputs.",
    ),
    click.option(
        "--precision",
        type=click.Choice(["fp16", "bf16", "fp32"], case_sensitive=False),
        help="What float32 tensors are lowered to.  [default: fp16]",
    ),
    click.option(
        "--prefer",
        type=click.Choice(["speed", "precision"], case_sensitive=False),
        help="Where an operator has a quick kernel and a more exact one.  [default: speed]",
    ),
    click.option(
        "-O",
        "--optimize",
        "level",
        type=Number(0, 3),
        metavar="0..3",
        help="How much to optimise.  [default: 3]",
    ),
    click.option("--disable", multiple=True, metavar="PASS", help="Leave out a compiler pass."),
    click.option(
        "--tiling",
        metavar="M,N,K[,WM,WN]",
        help="A work group's tile and its cores, for every product.  [default: searched]",
    ),
    click.option("--no-fallback", is_flag=True, help="Refuse an operator with no device kernel."),
)

batch_option = click.option(
    "--batch", type=Number(1, 1 << 30), metavar="N", help="The size of the batch."
)


def model_options(function: F) -> F:
    """Add the shared arguments, and pass them on as `target` and `options`."""

    @wraps(function)
    def gathering(app: App, /, **given: Any) -> Any:
        options, chosen = _options(given)
        target = _target(app, given, chosen)
        return function(app, target=target, options=options, **given)

    return with_options(_OPTIONS, gathering)


def sharing_options(function: F) -> F:
    """Add how several devices share a model."""
    parallel = click.option(
        "--parallel",
        type=click.Choice(["data", "weights"], case_sensitive=False),
        help="What several devices share out.  [default: data, if batch and memory allow]",
    )
    collective = click.option(
        "--collective",
        type=click.Choice(["ring", "tree", "mesh"], case_sensitive=False),
        help="How they exchange tensors.  [default: the fastest]",
    )
    return parallel(collective(function))


def _options(given: dict[str, Any]) -> "tuple[Options, frozenset[str]]":
    from npucli.compiler.codegen import Tiling
    from npucli.compiler.options import Options

    tiling, passes = given.pop("tiling"), ",".join(given.pop("disable")).lower().split(",")
    fields = {
        "level": given.pop("level"),
        "precision": given.pop("precision"),
        "prefer": given.pop("prefer"),
        "disabled": frozenset(name.strip().replace("_", "-") for name in passes if name) or None,
        "tiling": None if tiling is None else Tiling.parse(tiling),
    }
    chosen = {name: value for name, value in fields.items() if value is not None}
    return Options(**chosen), frozenset(chosen)


def _target(app: App, given: dict[str, Any], chosen: frozenset[str]) -> "Target":
    from npucli.compiler.targets import Target

    words = [w for w in (given.pop("model"), given.pop("target")) if w is not None]
    words += given.pop("operands")
    if not words:
        raise click.UsageError("A TARGET is needed: a model's file or name, or a chain of kernels.")
    inputs = []
    for text in given.pop("inputs"):
        name, _, value = (
            ("", "", text) if os.path.exists(text) or "=" not in text else text.partition("=")
        )
        inputs.append((name.strip(), _given(app, value.strip())))
    return Target(
        words[0],
        operands=[_given(app, word) for word in words[1:]],
        inputs=inputs,
        shapes=_named_shapes(given.pop("shapes")),
        fallback=not given.pop("no_fallback"),
        chosen=chosen,
    )


def _named_shapes(texts: Iterable[str]) -> dict[str, tuple[int, ...]]:
    """ATC's own spelling, `ids:1,128;mask:1,128`, is understood too."""
    shapes: dict[str, tuple[int, ...]] = {}
    for text in (part for group in texts for part in group.rstrip("; ").split(";")):
        name, _, sizes = (part.strip() for part in text.rpartition("=" if "=" in text else ":"))
        if not name or not re.fullmatch(_SHAPE, sizes.lower()):
            hint = "Write --shape INPUT=1,128, or --dim DIMENSION=128."
            raise BadInput("bad_shape", f"{text!r} is not an input's name and shape.", hint)
        if shapes.setdefault(name, _shape(sizes)) != _shape(sizes):
            raise BadInput("bad_shape", f"Input {name!r} is given two shapes.", "Give it one.")
    return shapes


def _shape(text: str) -> tuple[int, ...]:
    return tuple(int(size) for size in re.findall("[0-9]+", text))


def _given(app: App, word: str) -> "Given":
    spelt = word.strip().lower()
    if os.path.exists(word):
        return word
    if re.fullmatch(_SHAPE, spelt):
        if 0 in _shape(spelt):
            raise BadInput("bad_shape", f"The shape {word} is empty.", "Give sizes of 1 or more.")
        return _shape(spelt)
    if match := re.fullmatch(rf"(buf-[0-9]+)(?::({_SHAPE}))?(?::(\w+))?", spelt):
        from npucli.runtime.operands import buffer_operand

        return buffer_operand(app.server, match[1], _shape(match[2] or "") or None, match[3])
    if "." in word or os.sep in word:
        return os.path.expanduser(word)
    hint = "Write a shape such as 1024x512, a .npy file, or a handle as in buf-3:1024x512."
    raise BadInput("bad_operand", f"{word!r} is not a shape, a file or a buffer's handle.", hint)


def files_of(target: "Target") -> list[str]:
    """The user's own files among a model and its inputs."""
    given = [target.name, *target.operands, *(value for _, value in target.inputs)]
    return [path for path in given if isinstance(path, str) and os.path.exists(path)]


def run_devices(app: App, devices: "Which") -> list[int]:
    """The server's ids of the devices meant. ASCEND_RT_VISIBLE_DEVICES renumbers all but --card."""
    from npucli.server.visible import visible_devices

    if devices is None or isinstance(devices, list):
        return visible_devices(app.server, devices)
    return app.server.devices.select(devices)
