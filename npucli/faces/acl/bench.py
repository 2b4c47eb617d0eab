"""`python -m ais_bench`: run a model on files or on zeros, and time it."""

import json
import math
import os
import sys
from collections.abc import Iterator, Sequence
from datetime import datetime

import numpy as np

from npucli.compiler.offline.model import OPEN
from npucli.compiler.values import read_arrays
from npucli.errors import BadInput, NpuError
from npucli.faces.acl import codes
from npucli.faces.acl.atc import named_ranges
from npucli.faces.acl.infer import InferSession, TensorDescription
from npucli.faces.arguments import Arguments
from npucli.faces.console import not_simulated
from npucli.host.reading import read_bytes
from npucli.host.writing import write_file, writing
from npucli.ops.tensors import Array, Shape
from npucli.text import plain

_OPTIONS = (
    "--model -m=", "--input -i=", "--output -o=", "--output_dirname=", "--outfmt=", "--loop -l=",
    "--device -d=", "--batchsize=", "--warmup_count=", "--debug=", "--pure_data_type=",
    "--dymBatch=", "--dymHW=", "--dymDims=", "--dymShape=", "--outputSize=",
)  # fmt: skip
_SUFFIXES = {"BIN": ".bin", "NPY": ".npy", "TXT": ".txt"}
_HINT = f"These options are: {', '.join(name.split()[0].rstrip('=') for name in _OPTIONS)}."


def main(words: Sequence[str]) -> int:
    try:
        _run(Arguments(words, *_OPTIONS))
    except NpuError as error:
        hint = _HINT if error.code == "not_simulated" else error.hint
        print(plain(f"[ERROR] {error.message} {hint}"), file=sys.stderr)
    except (RuntimeError, OSError) as error:
        print(plain(f"[ERROR] {error}"), file=sys.stderr)
    else:
        return 0
    return 1


def _bad(message: str) -> BadInput:
    return BadInput("bad_usage", message, "")


def _numbers(given: Arguments, name: str, default: int) -> list[int]:
    words = given.listed(name)
    if not all(word.strip().isdecimal() for word in words):
        raise _bad(f"{name} takes whole numbers.")
    return [*map(int, words)] or [default]


def _run(given: Arguments) -> None:
    device, *others = _numbers(given, "--device", 0)
    form = given.get("--outfmt", "BIN").upper()
    if others:
        raise not_simulated("More than one --device")
    if "--model" not in given or given.operands or form not in _SUFFIXES:
        raise _bad("Give --model FILE.om, and for --outfmt BIN, NPY or TXT.")
    if given.get("--pure_data_type", "zero") not in ("zero", "random"):
        raise _bad("--pure_data_type is zero or random.")
    is_debug = given.get("--debug").lower() in ("1", "true")
    session = InferSession(device, given.get("--model"), debug=is_debug)
    mode, shapes = _shapes(given, session.get_inputs())
    rooms = _numbers(given, "--outputSize", 0)
    folder = given.get("--output") and os.path.join(
        given.get("--output"), given.get("--output_dirname", f"{datetime.now():%Y_%m_%d-%H_%M_%S}")
    )
    warmups, loop = _numbers(given, "--warmup_count", 1)[0], _numbers(given, "--loop", 1)[0]
    for names, feeds in _batches(given, session.get_inputs(), shapes):
        if warmups:
            session.set_loop_count(warmups)
            session.infer(feeds, mode, rooms)
            session.reset_summaryinfo()
        warmups = 0
        session.set_loop_count(loop)
        results = session.infer(feeds, mode, rooms)
        for index, result in enumerate(results if folder else ()):
            os.makedirs(folder, exist_ok=True)
            # A run on several files gives each its part.
            parts = np.array_split(result, len(names)) if names[1:] else [result]
            for name, part in zip(names, parts, strict=True):
                if name:
                    _save(os.path.join(folder, f"{name}_{index}{_SUFFIXES[form]}"), part)
    batch = _numbers(given, "--batchsize", (*shapes[0], 1)[0])[0]
    _report(session.summary().exec_time_list, batch, folder)


def _shapes(given: Arguments, inputs: Sequence[TensorDescription]) -> tuple[str, list[Shape]]:
    """The mode that the options mean, and each input's shape."""
    options = [f"--dym{kind}" for kind in ("Batch", "HW", "Dims", "Shape")]
    option = next((name for name in options if name in given), "")
    shapes = {desc.name: tuple(desc.shape) for desc in inputs}
    if option in options[:2]:
        sizes = _numbers(given, option, 1)
        for name, dims in shapes.items():
            left = iter(sizes)
            shapes[name] = tuple(next(left, OPEN) if size == OPEN else size for size in dims)
    elif option:
        named = named_ranges(option, given.get(option))
        shapes |= {name: tuple(most for _, most in ranges) for name, ranges in named.items()}
    if len(shapes) > len(inputs) or any(OPEN in dims for dims in shapes.values()):
        names = ", ".join(desc.name for desc in inputs)
        raise _bad(f"Give the sizes of the inputs ({names}) with one of {', '.join(options)}.")
    return option[2:].lower() or "static", list(shapes.values())


def _batches(
    given: Arguments, inputs: Sequence[TensorDescription], shapes: Sequence[Shape]
) -> Iterator[tuple[list[str], list[Array]]]:
    """Each run's inputs, and the names of the files in it. "" stands for padding."""
    blanks = [np.zeros(s, codes.DTYPES[d.datatype]) for d, s in zip(inputs, shapes, strict=True)]
    if not (paths := given.listed("--input")):
        if given.get("--pure_data_type", "zero") == "random":
            for blank in blanks:
                blank[...] = np.random.default_rng(0).uniform(0, 2, blank.shape)
        yield ["pure_infer_data"], blanks
        return
    if all(map(os.path.isdir, paths)):
        columns = [[os.path.join(path, n) for n in sorted(os.listdir(path))] for path in paths]
    else:
        columns = [paths[index :: len(inputs)] for index in range(len(inputs))]
    if len(columns) != len(inputs) or len({*map(len, columns)}) > 1 or not columns[0]:
        raise _bad(f"--input needs as many files for each of the {len(inputs)} inputs.")
    # Files that each hold a part of the batch are joined.
    count = max(1, blanks[0].nbytes // max(1, len(_contents(columns[0][0], blanks[0].nbytes))))
    for start in range(0, len(columns[0]), count):
        feeds = []
        for column, blank in zip(columns, blanks, strict=True):
            parts = {path: _contents(path, blank.nbytes) for path in column[start : start + count]}
            for path in (path for path, data in parts.items() if len(data) * count != blank.nbytes):
                raise _bad(f"{path} does not fit an input of {blank.dtype}{list(blank.shape)}.")
            data = b"".join(parts.values()).ljust(blank.nbytes, b"\0")
            feeds.append(np.frombuffer(data, blank.dtype).reshape(blank.shape))
        names = [os.path.basename(path).split(".")[0] for path in columns[0][start : start + count]]
        yield names + [""] * (count - len(names)), feeds


def _contents(path: str, most_bytes: int) -> bytes:
    arrays = read_arrays(path) if path.lower().endswith(".npy") else None
    return next(iter(arrays.values())).tobytes() if arrays else read_bytes(path, most_bytes)


def _save(path: str, array: Array) -> None:
    with writing(path) as file:
        if path.endswith(".npy"):
            np.save(file, array)
        elif path.endswith(".txt"):
            np.savetxt(file, array.reshape(-1, (1, *array.shape)[-1]), "%f")
        else:
            file.write(array.tobytes())


def _report(times_ms: Sequence[float], batch: int, folder: str) -> None:
    mean = math.fsum(times_ms) / len(times_ms)
    figures = {
        "min": min(times_ms),
        "max": max(times_ms),
        "mean": mean,
        "median": float(np.median(times_ms)),
        "percentile(99%)": float(np.percentile(times_ms, 99)),
    }
    throughput = 1000 * batch / mean if mean else 0.0
    listed = ", ".join(f"{name} = {value}" for name, value in figures.items())
    print("[INFO] -----------------Performance Summary------------------")
    print(f"[INFO] NPU_compute_time (ms): {listed}")
    formula = f"1000*batchsize.mean({batch})/NPU_compute_time.mean({mean})"
    print(f"[INFO] throughput {formula}: {throughput}")
    print("[INFO] ------------------------------------------------------")
    print("[INFO] These times are simulated.")
    if folder:
        summary = {"NPU_compute_time": figures, "throughput": throughput, "simulated": True}
        write_file(f"{folder}_summary.json", json.dumps(summary).encode())
