"""An offline model on a device: what pyACL and ais_bench both run."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from npucli.compiler.host import require_host_memory
from npucli.compiler.offline.model import OPEN, Gear, Input, OfflineModel, Port
from npucli.compiler.targets import compile_tuned
from npucli.errors import NpuError
from npucli.faces.acl import codes
from npucli.faces.acl.session import Device
from npucli.host.reading import read_bytes
from npucli.ops.tensors import Array, Shape
from npucli.runtime.executor import Executor


@contextmanager
def _coded(acl_code: int) -> Iterator[None]:
    """For an error that brings no code of its own."""
    try:
        yield
    except NpuError as error:
        error.acl_code = error.acl_code or acl_code
        raise


def read_model(path: str) -> OfflineModel:
    """All of it is read now, so the file may then go."""
    try:
        size_bytes = os.path.getsize(path) if os.path.isfile(path) else 0
        require_host_memory(size_bytes, f"Reading {path}")
        contents = read_bytes(os.fspath(path), size_bytes)
    except NpuError as error:
        raise codes.misuse(codes.MODEL_PATH_INVALID, error.message, error.hint) from None
    return parse_model(os.fspath(path), contents)


def parse_model(name: str, contents: bytes) -> OfflineModel:
    try:
        return OfflineModel.open(name, contents)
    except NpuError as error:
        raise codes.misuse(codes.PARSE_MODEL, error.message, error.hint) from None


class Model:
    def __init__(self, offline: OfflineModel, device: Device) -> None:
        self.device, self.interface = device, offline.interface
        with _coded(codes.GE_FAILURE):
            offline.require_chip(chip := device.context.chip)
            graph = offline.graph()
            compiled = dataclasses.replace(
                compile_tuned(graph, chip, offline.options), source=graph
            )
            with device.working():
                self.executor = Executor(compiled, device.context)
        # The gear that was chosen last.
        self.gear: Gear | None = None
        # As the real runtime has them: the node, the place among its results, and the name.
        made_by = {
            name: f"{step.name}:{place}:"
            for step in offline.source.steps
            for place, name in enumerate(step.outputs)
        }
        self.output_names = [made_by.get(p.name, "") + p.name for p in self.interface.outputs]

    def layout(self, port: Port) -> int:
        if isinstance(port, Input) and port.aipp:
            return codes.LAYOUTS["NHWC"]
        return codes.LAYOUTS[self.interface.layout if isinstance(port, Input) else "ND"]

    def choose(self, dynamism: str, sizes: Sequence[int]) -> None:
        """A gear, by its batch, its height and width, or all the sizes of all the inputs."""
        interface = self.interface
        if interface.dynamism != dynamism:
            message = f"The model has no gears of the kind {dynamism!r}."
            raise codes.misuse(codes.MODEL_NOT_DYNAMIC, message, "See the options of atc.")
        gears = {self.sizes_of(gear): gear for gear in interface.gears}
        if (gear := gears.get(tuple(sizes))) is None:
            code = codes.BATCH_SIZE_INVALID if dynamism == "batch" else codes.SHAPE_INVALID
            known = "; ".join(",".join(map(str, key)) for key in gears)
            message = f"The model has no gear {','.join(map(str, sizes))}."
            raise codes.misuse(code, message, f"Its gears are: {known}.")
        self.gear = gear

    def sizes_of(self, gear: Gear) -> Shape:
        if self.interface.dynamism != "dims":
            return gear.sizes
        pairs = zip(self.interface.inputs, gear.inputs, strict=True)
        return tuple(size for port, dims in pairs for size in port.shown(dims))

    def input_dims(self, given: Sequence[Shape | None]) -> list[Shape]:
        """For the next run. What is `given` counts only for an input whose sizes are free."""
        interface = self.interface
        if interface.gears:
            if self.gear is None:
                hint = "Set the batch, the image size or the dimensions first."
                raise codes.misuse(codes.GE_FAILURE, "No gear of the model is chosen.", hint)
            return self.gear.inputs
        return [_within(*pair) for pair in zip(interface.inputs, given, strict=True)]

    def run(self, dims: Sequence[Shape], data: Sequence[Array]) -> tuple[list[Array], float]:
        """From each input's bytes, the outputs and the simulated microseconds."""
        values = {}
        for port, shape, raw in zip(self.interface.inputs, dims, data, strict=True):
            if len(raw) < (needed := port.size_bytes(shape)):
                message = f"Input {port.name!r} needs {needed} bytes, and has {len(raw)}."
                raise codes.misuse(codes.GE_FAILURE, message, f"It is {port.dtype}{list(shape)}.")
            values[port.name] = raw[:needed].view(port.dtype).reshape(port.stored(shape))
        with _coded(codes.MODEL_EXECUTE), self.device.working():
            outputs = self.executor.compute(values)
        results = [outputs[port.name] for port in self.interface.outputs]
        return results, self.executor.last_execution_time_ms() * 1000


def _within(port: Input, dims: Shape | None) -> Shape:
    if OPEN not in port.dims:
        return port.dims
    if dims is None:
        message = f"Input {port.name!r} has a dynamic shape, and none was set."
        raise codes.misuse(codes.SHAPE_INVALID, message, "Set it before each run.")
    with _coded(codes.SHAPE_INVALID):
        port.check(dims)
    return dims
