"""ais_bench's `InferSession`. Where pyACL gives a code, it raises a RuntimeError that has it."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from npucli.compiler.offline.model import OPEN
from npucli.errors import NpuError
from npucli.faces.acl import codes, session
from npucli.faces.acl.base import read_settings
from npucli.faces.acl.descriptions import entries_of
from npucli.faces.acl.models import Model, read_model
from npucli.faces.console import missing_attribute
from npucli.ops.tensors import Array, Shape

_MODES = {
    "static": "static",
    "dymbatch": "batch",
    "dymhw": "image",
    "dymdims": "dims",
    "dymshape": "shape",
}
_USUAL_OUTPUT_BYTES = 100000
_TYPE_CODES = {t.name: code for code, t in codes.DTYPES.items()} | {"undefined": codes.UNDEFINED}
DataType = IntEnum("DataType", _TYPE_CODES)  # type: ignore[misc]


@dataclass(frozen=True)
class TensorDescription:
    name: str
    datatype: DataType
    format: int
    shape: list[int]
    size: int
    realsize: int


@dataclass
class Summary:
    # Simulated milliseconds.
    exec_time_list: list[float] = field(default_factory=list)


class Tensor:
    """A result that was asked for without `out_array`. A later run takes it as an input."""

    def __init__(self, array: Array) -> None:
        self._array, self.shape = array, list(array.shape)

    def to_host(self) -> None:
        """Its bytes are in this process already."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype, copy=copy)


@contextmanager
def _raising() -> Iterator[None]:
    try:
        with session.current().lock:
            yield
    except NpuError as error:
        code = error.acl_code or codes.INTERNAL_ERROR
        raise RuntimeError(f"[{code}][ACL] {session.describe(error)}") from error


class InferSession:
    def __init__(
        self,
        device_id: int,
        model_path: str,
        acl_json_path: str | None = None,
        debug: bool = False,
        loop: int = 1,
    ) -> None:
        self.device_id, self.model_path, self.loop, self.debug = device_id, model_path, loop, debug
        with _raising():
            read_settings(acl_json_path)
            offline = read_model(model_path)
            # A hold of its own, which ends with it whatever the program does through pyACL.
            device = session.Device(None, device_id)
            self._closer = weakref.finalize(self, device.context.close)
            self._model = Model(offline, device)
            entries = entries_of(self._model)
            buffers_bytes = sum(entry.size_bytes for side in entries.values() for entry in side)
            device.context.reserve(max(1, buffers_bytes), "inputs-outputs")
        self.intensors_desc, self.outtensors_desc = (
            [
                TensorDescription(
                    e.name, DataType(e.dtype), e.layout, [*e.dims], *[e.size_bytes] * 2
                )
                for e in entries[side]
            ]
            for side in ("input", "output")
        )
        self.outputs_names = self._model.output_names
        self._summary = Summary()

    def get_inputs(self) -> list[TensorDescription]:
        return self.intensors_desc

    def get_outputs(self) -> list[TensorDescription]:
        return self.outtensors_desc

    def get_max_dym_batchsize(self) -> int:
        interface = self._model.interface
        return interface.largest.sizes[0] if interface.dynamism == "batch" else 0

    def set_loop_count(self, loop: int) -> None:
        self.loop = loop

    def set_context(self) -> None:
        """A session can be used from any thread as it is."""

    def summary(self) -> Summary:
        return self._summary

    def reset_summaryinfo(self) -> None:
        self._summary = Summary()

    # Older releases spell them so.
    sumary, reset_sumaryinfo = summary, reset_summaryinfo

    def free_resource(self) -> None:
        self._closer()

    @staticmethod
    def finalize() -> None:
        """Each session has let go of its own device."""

    def infer(
        self,
        feeds: Sequence[Any],
        mode: str = "static",
        custom_sizes: int | Sequence[int] = _USUAL_OUTPUT_BYTES,
        out_array: bool = True,
    ) -> list[Any]:
        """As in the real one, an input's bytes are taken as they are, whatever its type."""
        arrays = [np.asarray(feed, order="C") for feed in feeds]
        model, results = self._model, list[Array]()
        with _raising():
            dims = self._dims([array.shape for array in arrays], mode)
            for port, shape, array in zip(model.interface.inputs, dims, arrays, strict=True):
                if array.nbytes != port.size_bytes(shape):
                    message = f"Input {port.name!r} takes {port.size_bytes(shape)} bytes"
                    message += f" of {port.dtype}{list(shape)}, not {array.dtype}{[*array.shape]}."
                    raise codes.misuse(codes.GE_PARAM_INVALID, message)
            for _ in range(max(1, self.loop)):
                results, time_us = model.run(dims, [a.reshape(-1).view(np.uint8) for a in arrays])
                self._summary.exec_time_list.append(time_us / 1000)
                if self.debug:
                    print(f"[DEBUG] model exec cost: {time_us / 1000:.3f} ms (simulated)")
            self._require_room(results, custom_sizes)
        return results if out_array else [*map(Tensor, results)]

    def run(self, feeds: Sequence[Any], out_array: bool = False) -> list[Any]:
        return self.infer(feeds, out_array=out_array)

    def infer_pipeline(
        self,
        feeds_list: Sequence[Sequence[Any]],
        mode: str = "static",
        custom_sizes: int | Sequence[int] = _USUAL_OUTPUT_BYTES,
    ) -> list[list[Array]]:
        return [self.infer(feeds, mode, custom_sizes) for feeds in feeds_list]

    def infer_iteration(
        self,
        feeds: Sequence[Any],
        in_out_list: Sequence[int] | None = None,
        iteration_times: int = 1,
        mode: str = "static",
        custom_sizes: int | Sequence[int] = _USUAL_OUTPUT_BYTES,
    ) -> list[Array]:
        """For each input, `in_out_list` has the output that it takes next, or -1."""
        results = self.infer(feeds, mode, custom_sizes)
        for _ in range(iteration_times - 1):
            pairs = zip(feeds, in_out_list or [-1] * len(feeds), strict=True)
            feeds = [feed if place < 0 else results[place] for feed, place in pairs]
            results = self.infer(feeds, mode, custom_sizes)
        return results

    def _dims(self, shapes: Sequence[Shape], mode: str) -> list[Shape]:
        model, ports = self._model, self._model.interface.inputs
        dynamism = model.interface.dynamism
        if len(shapes) != len(ports):
            message = f"The model has {len(ports)} inputs, and is given {len(shapes)}."
            raise codes.misuse(codes.GE_PARAM_INVALID, message, "Give a list of arrays.")
        if _MODES.get(mode) != dynamism and (mode, dynamism) != ("dymshape", "static"):
            right = next(name for name, kind in _MODES.items() if kind == dynamism)
            message = f"The mode {mode!r} does not suit this model."
            raise codes.misuse(codes.GE_PARAM_INVALID, message, f"Give mode={right!r}.")
        if dynamism == "dims":
            model.choose(dynamism, [size for shape in shapes for size in shape])
        elif model.interface.gears:
            port, shape = next(p for p in zip(ports, shapes, strict=True) if OPEN in p[0].dims)
            pairs = zip(port.shown(port.dims), shape, strict=False)
            model.choose(dynamism, [size for declared, size in pairs if declared == OPEN])
        return model.input_dims(shapes)

    def _require_room(self, results: Sequence[Array], sizes: int | Sequence[int]) -> None:
        rooms = sizes if isinstance(sizes, Sequence) else [sizes] * len(results)
        for desc, result, room in zip(self.outtensors_desc, results, rooms, strict=False):
            if not desc.size and result.nbytes > room:
                message = f"Output {desc.name!r} needs {result.nbytes} bytes, and has {room}."
                raise codes.misuse(codes.GE_FAILURE, message, "Raise custom_sizes.")

    def __getattr__(self, name: str) -> Any:
        missing_attribute("InferSession", name)
