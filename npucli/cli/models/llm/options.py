"""What the language-model commands share: the model, its devices, the engine and the load."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from npucli.cli.base import App
from npucli.cli.models.options import run_devices
from npucli.cli.models.profiling.cases import chip_names, chip_option
from npucli.cli.options import Number, device_option, with_options

if TYPE_CHECKING:
    from npucli.llm.hardware import Hardware
    from npucli.llm.layout import Layout
    from npucli.llm.serving.engine import Request

F = Callable[..., Any]
Option = Callable[[F], F]

TOKENS = Number(1, 1 << 24)
DEVICES = Number(1, 1 << 17)
_PROMPT_TOKENS, _OUTPUT_TOKENS = 512, 256
_QUANTIZATIONS = ("none", "w8a8", "int8", "w8a16", "w4a8", "w4a16", "int4", "fp8", "fp4")


def choice(*words: str) -> "click.Choice[str]":
    return click.Choice(words, case_sensitive=False)


def count(name: str, text: str, *declared: str, kind: Number = TOKENS, **more: Any) -> Option:
    return click.option(name, *declared, type=kind, metavar="N", help=text, **more)


def _group(
    name: str, options: Sequence[Option], gather: Callable[[App, dict[str, Any]], Any]
) -> Option:
    """Options that reach a command as one argument. `gather` takes them out of those given."""

    def decorate(function: F) -> F:
        @wraps(function)
        def gathering(app: App, /, **given: Any) -> Any:
            gathered = gather(app, given)
            return function(app, **{name: gathered}, **given)

        return with_options(options, gathering)

    return decorate


def _model(app: App, given: dict[str, Any]) -> Any:
    from npucli.catalog.architectures import read_architecture

    return read_architecture(given.pop("config"), given.pop("quantization"))


model_options = _group(
    "model",
    [
        click.argument("config", metavar="CONFIG"),
        click.option(
            "--quantization",
            type=choice(*_QUANTIZATIONS),
            metavar="KIND",
            help=f"{', '.join(_QUANTIZATIONS)}.  [default: what the config says]",
        ),
    ],
    _model,
)


def _settings(app: App, given: dict[str, Any]) -> Any:
    from npucli.llm.serving.deployment import Settings

    fields = {name: given.pop(name) for name in Settings.__struct_fields__}
    return Settings(**{name: value for name, value in fields.items() if value is not None})


engine_options = _group(
    "settings",
    [
        click.option(
            "--precision",
            type=choice("fp16", "bf16", "fp32"),
            help="Of all that is not quantised.  [default: the config's bf16, else fp16]",
        ),
        click.option(
            "--kv-cache-dtype",
            "cache_quantization",
            type=choice("int8", "fp8"),
            help="Quantise the cache.",
        ),
        click.option(
            "--memory-utilization",
            type=Number(0.01, 1),
            metavar="F",
            help="The engine's share of each device.  [default: 0.9]",
        ),
        click.option(
            "--engine-mode",
            type=choice("graph", "eager"),
            help="Whether the host launches each kernel.  [default: graph]",
        ),
        count("--max-tokens", "The longest request allowed.  [default: the model's]"),
        count("--page-tokens", "In a page of the cache.  [default: 128]"),
        count("--step-tokens", "The most that one step takes.  [default: 2048]"),
        count("--max-requests", "The most that run at once.  [default: 256, or the batch]"),
        click.option(
            "--prefix-caching/--no-prefix-caching",
            default=True,
            help="Read a shared beginning once.  [default: on]",
        ),
    ],
    _settings,
)


class Site(NamedTuple):
    """Where a model is to run."""

    # One for each chip to compare, under the name that was typed.
    hardware: "dict[str, Hardware]"
    layout: "Layout"
    # The server's devices, unless chips were named.
    devices: list[int]


def _site(app: App, given: dict[str, Any], usual_tp: int | None = None) -> Site:
    from npucli.catalog.chips import load_chip
    from npucli.llm.hardware import Hardware
    from npucli.llm.layout import Layout

    devices, chips = given.pop("devices"), chip_names(given.pop("chips", ()))
    number, sizes = given.pop("count", None), [given.pop(key) for key in ("tp", "pp", "dp", "ep")]
    if not sizes[2]:
        sizes[0] = sizes[0] or usual_tp
    if chips and devices != ():
        raise click.UsageError("Give -i or --chip, not both.")
    if number and devices != ():
        raise click.UsageError("Give -i or --devices, not both.")
    if chips:
        hardware = {name: Hardware.of_chip(load_chip(name)) for name in chips}
        return Site(hardware, Layout.filling(number, *sizes), [])
    if devices == ():
        devices = list(range(Layout.filling(number, *sizes).devices))
    ids = run_devices(app, devices)
    layout, own = Layout.filling(len(ids), *sizes), Hardware.of_devices(app.server, ids)
    return Site({own.chip.name: own}, layout, ids)


def _layout(usual_tp: str = "all that are left") -> list[Option]:
    return [
        count("--tp", f"Devices that share each layer.  [default: {usual_tp}]", kind=DEVICES),
        count("--pp", "Pipeline stages.  [default: 1]", kind=DEVICES),
        count("--dp", "Replicas.  [default: all that --tp leaves]", kind=DEVICES),
        count("--ep", "Devices that the experts are dealt to.  [default: 1]", kind=DEVICES),
    ]


_COUNT = count("--devices", "How many in all.  [default: tp x pp x dp]", "count", kind=DEVICES)
_PLACE = [device_option("unset"), chip_option, _COUNT]
site_options = _group("site", [*_PLACE, *_layout()], _site)
server_site_options = _group("site", [device_option("unset"), *_layout()], _site)
# Training frameworks make replicas of the devices that they are told nothing about.
training_site_options = _group("site", [*_PLACE, *_layout("1")], partial(_site, usual_tp=1))


class Traffic(NamedTuple):
    """A trace's requests, or one that stands for all."""

    requests: "list[Request]"
    is_trace: bool
    seed: int
    notes: tuple[str, ...] = ()


def _traffic(app: App, given: dict[str, Any]) -> Traffic:
    from npucli.llm.serving.cache import Segment
    from npucli.llm.serving.engine import Request
    from npucli.llm.serving.trace import read_trace

    prompt, output, shared = (given.pop(f"{key}_tokens") for key in ("prompt", "output", "prefix"))
    trace, seed = given.pop("trace"), given.pop("seed") or 0
    if trace is not None:
        if prompt or output or shared:
            raise click.UsageError("A --trace gives the lengths of its requests itself.")
        requests, empty = read_trace(trace)
        notes = [f"Requests with no prompt or no output are left out: {empty:,}."] if empty else []
        return Traffic(requests, True, seed, tuple(notes))
    prompt = prompt or _PROMPT_TOKENS
    if shared and shared > prompt:
        raise click.UsageError(f"--prefix-tokens is a part of the prompt's {prompt} tokens.")
    prefix = (Segment("shared", shared),) if shared else ()
    return Traffic([Request(prompt, output or _OUTPUT_TOKENS, prefix=prefix)], False, seed)


traffic_options = _group(
    "traffic",
    [
        count("--prompt-tokens", f"Of each request.  [default: {_PROMPT_TOKENS}]"),
        count("--output-tokens", f"Of each request.  [default: {_OUTPUT_TOKENS}]"),
        count("--prefix-tokens", "Of the prompt, the beginning that all requests share."),
        click.option(
            "--trace", type=click.Path(), metavar="FILE", help="Your requests: CSV or JSON lines."
        ),
        count("--seed", "Of the random arrivals.  [default: 0]", kind=Number(0, 1 << 62)),
    ],
    _traffic,
)
