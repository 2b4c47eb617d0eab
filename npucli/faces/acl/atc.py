"""`atc`, the model converter. It takes the real one's options, and compiles with our compiler."""

import os
import re
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from npucli.errors import BadInput, NpuError
from npucli.faces.arguments import Arguments
from npucli.faces.console import not_simulated
from npucli.text import plain

if TYPE_CHECKING:
    from npucli.compiler.offline.conversion import Choices, Ranges
    from npucli.compiler.options import Options

T = TypeVar("T")

_SIMULATED = {
    "model": "An ONNX file",
    "framework": "5, for ONNX",
    "output": "The file to write, without its .om",
    "soc_version": "The chip, such as Ascend310P3",
    "input_shape": 'Such as "ids:1,128;mask:1,128". A size may be -1, or a range such as 1~8',
    "input_shape_range": 'The older form, "ids:[1~8,128]"',
    "input_format": "NCHW, NHWC, NCDHW or ND",
    "dynamic_batch_size": 'Gears for the -1, such as "1,2,4"',
    "dynamic_image_size": 'Gears for two -1s, such as "224,224;448,448"',
    "dynamic_dims": "Gears with a size for each -1",
    "input_fp16_nodes": 'The inputs that take float16, as "a;b"',
    "insert_op_conf": "A file of static AIPP",
    "out_nodes": 'The outputs, as "Conv_0:0;logits"',
    "output_type": 'FP32, FP16, UINT8 or INT8, or "Conv_0:0:FP16;..."',
    "precision_mode": "force_fp16 (the default), force_fp32, allow_mix_precision, ...",
    "precision_mode_v2": "fp16, origin, mixed_float16, mixed_bfloat16, ...",
    "op_select_implmode": "high_performance or high_precision, for every operator",
    "host_env_os": "With host_env_cpu, ends the name of a model whose shapes are free",
    "host_env_cpu": "x86_64 or aarch64",
    "mode": "0",
}
# They tune or watch the real compiler, and ours has nothing like them.
_WITHOUT_EFFECT = (
    "log", "auto_tune_mode", "enable_small_channel", "optypelist_for_implmode", "op_precision_mode",
    "fusion_switch_file", "buffer_optimize", "disable_reuse_memory", "enable_single_stream",
    "op_compiler_cache_mode", "op_compiler_cache_dir", "op_debug_level", "debug_dir", "keep_dtype",
    "modify_mixlist", "op_bank_path", "mdl_bank_path", "external_weight", "display_model_info",
    "core_type", "aicore_num", "check_report", "deterministic", "topo_sorting_mode",
)  # fmt: skip
_PRECISIONS = {
    "fp16": (
        "force_fp16", "allow_fp32_to_fp16", "allow_mix_precision", "allow_mix_precision_fp16",
        "cube_fp16in_fp32out", "fp16", "mixed_float16",
    ),
    "bf16": ("allow_fp32_to_bf16", "allow_mix_precision_bf16", "mixed_bfloat16"),
    "fp32": ("force_fp32", "must_keep_origin_dtype", "origin"),
}  # fmt: skip
_PREFERENCES = {
    f"high_{wish}{scope}": preference
    for wish, preference in (("performance", "speed"), ("precision", "precision"))
    for scope in ("", "_for_all")
}
_TYPES = {"FP32": "float32", "FP16": "float16", "UINT8": "uint8", "INT8": "int8"}
_GEAR_OPTIONS = {
    "--dynamic_batch_size": "batch", "--dynamic_image_size": "image", "--dynamic_dims": "dims"
}  # fmt: skip
# ATC's own codes, by ours. Any other is a bad argument.
_CODES = {
    "missing_option": "E10007",
    "bad_input_shape_option": "E10002",
    "unknown_input": "E10016",
    "unknown_node": "E10016",
    "bad_aipp": "E10052",
    "not_simulated": "E10055",
    "unreadable_file": "E13000",
    "bad_model": "E13005",
    "unsupported_operator": "E19010",
}
_FAILED = 255


def main(words: Sequence[str]) -> int:
    if not words or {"-h", "--help"} & {*words}:
        print("atc (simulated) makes an offline model for the simulated acl and ais_bench.\n")
        print(*(f"  --{name:20} {text}" for name, text in _SIMULATED.items()), sep="\n")
        print(f"\nTaken, and without effect: {', '.join(_WITHOUT_EFFECT)}.")
        return 0 if words else _FAILED
    print("ATC start working now, please wait for a moment.", flush=True)
    try:
        _convert(Arguments(words, *(f"--{name}=" for name in (*_SIMULATED, *_WITHOUT_EFFECT))))
    except NpuError as error:
        hint = "See atc --help." if error.code == "not_simulated" else error.hint
        print("ATC run failed, Please check the detail log, Try 'atc --help' for more information")
        print(plain(f"{_CODES.get(error.code, 'E10001')}: {error.message} {hint}"))
        return _FAILED
    print("ATC run success, welcome to the next use.")
    return 0


def _note(text: str) -> None:
    print(plain(f"atc (simulated): {text}"), file=sys.stderr)


def _convert(given: Arguments) -> None:
    from npucli.catalog.atc import atc_warnings
    from npucli.catalog.chips import load_chip
    from npucli.compiler.frontend.importer import OnnxModel
    from npucli.compiler.offline.conversion import convert
    from npucli.compiler.pipeline import compile_graph

    _check(given)
    chip, options = load_chip(given.get("--soc_version")), _options(given)
    offline = convert(OnnxModel.open(given.get("--model")), chip, options, _choices(given))
    path = _output(given, is_free=offline.interface.dynamism == "shape")
    # What cannot be compiled fails now, and not when it is loaded.
    compiled = compile_graph(offline.graph(), chip, options)
    offline.save(path)
    for warning in atc_warnings(step.op for step in offline.source.steps):
        _note(f"warning: {warning}")
    if on_host := sorted({kernel.type for kernel in compiled.kernels if kernel.unit == "host"}):
        _note(f"warning: {', '.join(on_host)} will run on the host's CPU. ATC may refuse that.")
    if idle := [f"--{name}" for name in _WITHOUT_EFFECT if f"--{name}" in given]:
        _note(f"without effect here: {', '.join(idle)}.")
    _note(f"wrote {path}, which does not run on real hardware.")


def _check(given: Arguments) -> None:
    if given.operands:
        message = f"{given.operands[0]!r} belongs to no option."
        raise BadInput("bad_usage", message, "Put quotes around a value with ; or a space.")
    if given.get("--mode", "0") != "0":
        raise not_simulated("Any --mode but 0")
    for name in ("--model", "--framework", "--output", "--soc_version"):
        if not given.get(name):
            raise BadInput("missing_option", f"{name} is required.", f"{_SIMULATED[name[2:]]}.")
    if given.get("--framework") != "5":
        raise not_simulated("Any --framework but 5 (ONNX)")
    for group in (
        _GEAR_OPTIONS,
        ("--precision_mode", "--precision_mode_v2"),
        ("--input_shape", "--input_shape_range"),
    ):
        if len(both := [name for name in group if given.get(name)]) > 1:
            raise BadInput("bad_usage", f"{' and '.join(both)} exclude each other.", "Give one.")


def _one_of(option: str, value: str, meanings: dict[str, T]) -> T:
    if value not in meanings:
        message = f"Value [{value}] for parameter [{option}] is invalid."
        raise BadInput("bad_option", message, f"Choose among {', '.join(meanings)}.")
    return meanings[value]


def _options(given: Arguments) -> "Options":
    from npucli.compiler.api import options_of

    option = "--precision_mode" if given.get("--precision_mode") else "--precision_mode_v2"
    modes = {mode: precision for precision, modes in _PRECISIONS.items() for mode in modes}
    wish = given.get("--op_select_implmode", "high_performance")
    return options_of(
        precision=_one_of(option, given.get(option) or "fp16", modes),  # type: ignore[arg-type]
        prefer=_one_of("--op_select_implmode", wish, _PREFERENCES),  # type: ignore[arg-type]
    )


def _parts(text: str) -> list[str]:
    return [part.strip() for part in text.strip("\"'").split(";") if part.strip()]


def named_ranges(option: str, text: str) -> "dict[str, Ranges]":
    """From `ids:1,-1;mask:1~8,128`. A name may have a colon, and a scalar has no sizes."""
    shapes = {}
    for part in _parts(text):
        name, _, listed = part.rpartition(":")
        sizes = [size.strip() for size in listed.strip("[] ").split(",") if listed.strip("[] ")]
        found = [re.fullmatch(r"-1|(\d{1,10})(?:~(-1|\d{1,10}))?", size) for size in sizes]
        ranges = tuple((int(m[1] or 0), int(m[2] or m[0])) for m in found if m)
        if not name or not all(found) or any(0 <= most < least for least, most in ranges):
            message = f"{part!r} in {option} is not an input's name and shape."
            raise BadInput("bad_input_shape_option", message, 'Write "ids:1,128;mask:1,128".')
        shapes[name.strip()] = ranges
    return shapes


def _choices(given: Arguments) -> "Choices":
    import numpy as np

    from npucli.compiler.offline.aipp import read_aipp
    from npucli.compiler.offline.conversion import Choices
    from npucli.faces.acl.codes import LAYOUTS

    geared_by, gears = None, []
    for option, dynamism in _GEAR_OPTIONS.items():
        if text := given.get(option):
            parts = _parts(text.replace(",", ";") if dynamism == "batch" else text)
            if not all(re.fullmatch(r"\d{1,10}(\s*,\s*\d{1,10})*", part) for part in parts):
                message = f"Value [{text}] for parameter [{option}] is invalid."
                raise BadInput("bad_option", message, f"{_SIMULATED[option[2:]]}.")
            geared_by, gears = dynamism, [tuple(map(int, part.split(","))) for part in parts]
    types = (part.rpartition(":") for part in _parts(given.get("--output_type")))
    shapes = "--input_shape" if given.get("--input_shape") else "--input_shape_range"
    layout, aipp = given.get("--input_format", "NCHW"), given.get("--insert_op_conf")
    _one_of("--input_format", layout, LAYOUTS)
    return Choices(
        shapes=named_ranges(shapes, given.get(shapes)),
        layout=layout,
        geared_by=geared_by,  # type: ignore[arg-type]
        gears=gears,
        half_inputs=_parts(given.get("--input_fp16_nodes")),
        aipp=read_aipp(aipp) if aipp else (),
        outputs=_parts(given.get("--out_nodes")),
        output_types={n: np.dtype(_one_of("--output_type", t, _TYPES)) for n, _, t in types},
    )


def _output(given: Arguments, *, is_free: bool) -> str:
    """As ATC names it. It replaces only a model of ours: a real one may have taken hours."""
    from npucli.host.outputs import Kind, check_output

    system, cpu = given.get("--host_env_os", "linux"), given.get("--host_env_cpu", os.uname()[4])
    path = given.get("--output") + f"_{system}_{cpu}" * is_free + ".om"
    with suppress(OSError):  # The check says what is wrong.
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    try:
        check_output(path, Kind.OFFLINE_MODEL)
    except BadInput as error:
        if error.code == "name_taken":
            error.hint = "Remove it, or choose another --output."
        raise
    return path


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    sys.exit(main(sys.argv[1:]))
