"""The values that a user gives for a model's inputs: reading them, and fitting them to it."""

import math
import operator
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from npucli.compiler.host import require_host_memory
from npucli.compiler.ir import Tensor, invalid
from npucli.compiler.signature import Declared
from npucli.errors import BadInput, suggest
from npucli.host.outputs import note_input
from npucli.host.reading import unreadable
from npucli.host.writing import writing
from npucli.ops.tensors import HALVES, Array, DType, Shape, is_float

NPY_MAGIC = b"\x93NUMPY"
_ZIP_MAGIC = b"PK\x03\x04"
_TYPE_NAMES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "float": "float32"}
_SAVE_HINT = "Save it with numpy.save, or give raw bytes in a .bin file."


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unreadable(path, error) from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise BadInput("bad_input_file", f"{path} is damaged: {error}.", _SAVE_HINT) from None


def read_npy(file: IO[bytes], origin: str) -> Array:
    """Read one array. Its header is believed only as far as the host's memory goes."""
    from tokenize import TokenError

    try:
        start, formats = file.tell(), np.lib.format
        first = formats.read_magic(file) == (1, 0)
        shape, _, dtype = (
            formats.read_array_header_1_0 if first else formats.read_array_header_2_0
        )(file)
        require_host_memory(math.prod(shape) * dtype.itemsize, origin)
        file.seek(start)
        array = formats.read_array(file, allow_pickle=False)
    except (ValueError, TypeError, SyntaxError, TokenError) as error:
        message = f"{origin} is not a whole .npy array of numbers: {str(error).rstrip('.')}."
        raise BadInput("bad_input_file", message, _SAVE_HINT) from None
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def read_arrays(path: str) -> dict[str, Array] | None:
    """The arrays of an .npz file by name, or an only array under "". None for raw bytes."""
    note_input(path)
    with _reading(path), open(path, "rb") as file:
        magic = file.read(len(NPY_MAGIC))
        file.seek(0)
        if magic.startswith(_ZIP_MAGIC) or path.lower().endswith(".npz"):
            archive, arrays = zipfile.ZipFile(file), {}
            for name in archive.namelist():
                with archive.open(name) as member:
                    arrays[name.removesuffix(".npy")] = read_npy(member, f"{name} in {path}")
            return arrays
        if magic == NPY_MAGIC:
            return {"": read_npy(file, path)}
    if path.lower().endswith((".bin", ".raw")):
        return None
    if path.lower().endswith(".pb"):
        from npucli.compiler.frontend.weights import read_tensor_file

        return {"": read_tensor_file(path)}
    problem = "is not a .npy or .npz file" if magic else "is empty"
    raise BadInput("bad_input_file", f"{path} {problem}.", _SAVE_HINT)


def write_arrays(path: str, arrays: Mapping[str, Array]) -> None:
    """Save an .npz file, or one array as .npy. NumPy's files lack bf16, so that becomes float32."""
    plain = {
        n: a.astype(np.float32) if a.dtype.kind == "V" or a.dtype.isbuiltin == 2 else a
        for n, a in arrays.items()
    }
    plain = {n: a.astype(str) if a.dtype.hasobject else a for n, a in plain.items()}
    with writing(path) as file:
        if path.lower().endswith(".npy") and len(plain) == 1:
            np.lib.format.write_array(file, next(iter(plain.values())))
            return
        # Not numpy.savez, whose own parameters would take an output that is named "file".
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in plain.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array)


def checked_shape(sizes: int | Sequence[int]) -> Shape:
    try:
        shape = tuple(map(operator.index, sizes if isinstance(sizes, Iterable) else [sizes]))
    except TypeError:
        shape = (-1,)
    if min(shape, default=0) < 0:
        raise invalid(
            "bad_shape", f"{sizes!r} is not a shape.", "Give whole sizes, as in (1, 128)."
        )
    return shape


def element_type(name: DTypeLike) -> DType:
    """A NumPy type, or its name; fp16, bf16, fp32 and float are understood too."""
    spelt = name.strip().lower() if isinstance(name, str) else name
    try:
        dtype = np.dtype(_TYPE_NAMES.get(spelt, spelt) if isinstance(spelt, str) else spelt)
    except (TypeError, ValueError):
        dtype = np.dtype(object)
    if name is None or (dtype.kind not in "biuf" and dtype not in HALVES):
        hint = "Give one such as float16, bfloat16, float32, int8 or int64."
        raise invalid("bad_type", f"{name!r} is not an element type.", hint)
    return dtype


def read_raw(path: str, tensor: Tensor) -> Array:
    """Raw little-endian values of the input's own type, as the real tools take them."""
    with _reading(path):
        size, needed = os.path.getsize(path), tensor.size * tensor.dtype.itemsize
        if size != needed:
            message = f"{path} has {size} bytes, but input {tensor} takes {needed}."
            hint = f"Give its shape with --shape {tensor.name}=..., or use a .npy file."
            raise invalid("bad_input_shape", message, hint)
        require_host_memory(size, path)
        return np.fromfile(path, np.uint8).view(tensor.dtype).reshape(tensor.shape)


def check_names(given: Sequence[str], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            hint = f"{suggest(str(name), known)}Its inputs are: {', '.join(known) or 'none'}."
            raise invalid("unknown_input", f"The model has no input {name!r}.", hint)


def converted(name: str, array: Array, dtype: DType) -> Array:
    """Floats of any width fit a float input. Other values fit only if none of them changes."""
    if array.dtype == dtype or (dtype.kind == "O" and array.dtype.kind in "US"):
        return array.astype(dtype, copy=False)
    if array.dtype.kind in "biuf" or array.dtype in HALVES:
        with np.errstate(all="ignore"):
            if is_float(dtype):
                # The executor rounds to half precision itself, and reports an overflow.
                return array.astype(np.float32 if dtype in HALVES else dtype, copy=False)
            if np.array_equal(result := array.astype(dtype), array):
                return result
    message = f"Input {name!r} takes {dtype.name}, and its {array.dtype.name} values do not fit."
    raise invalid("bad_input_type", message, f"Save it as {dtype.name}.")


def fitted(inputs: Sequence[Tensor | Declared], values: Mapping[str, Array]) -> dict[str, Array]:
    """A value for every input, of its shape and type."""
    check_names(list(values), [entry.name for entry in inputs])
    for entry in map(Declared.of, inputs):
        if entry.name not in values:
            message = f"There is no value for the input {entry.name}: {entry.dtype.name}{entry}."
            hint = f"Give it too: --input {entry.name}=FILE.npy, or in Python a key of the dict."
            raise invalid("missing_input", message, hint)
        entry.check(values[entry.name].shape)
    return {t.name: converted(t.name, values[t.name], t.dtype) for t in inputs}
