"""The low-level interface: a list of copies and kernels on buffers that hold real bytes."""

from collections.abc import Callable, Sequence
from functools import partial

from numpy.typing import ArrayLike

from npucli.compiler.builder import Builder
from npucli.compiler.ir import Graph
from npucli.compiler.options import Options
from npucli.compiler.pipeline import compile_graph
from npucli.compiler.programs import Instruction, lower
from npucli.errors import BadInput
from npucli.ops.registry import LATEST_OPSET
from npucli.ops.tensors import Array
from npucli.runtime.context import Buffer, Context, require_buffers
from npucli.runtime.engine import Engine
from npucli.runtime.launcher import KernelLauncher
from npucli.runtime.meter import Meter
from npucli.runtime.residence import require_features
from npucli.runtime.streams import Event, Lane, Stream

# Given the context and the list of results so far, it does the work and gives its microseconds.
_Action = Callable[[Context, list[Array]], float]


class Program:
    """Each instruction is checked as it is added. A program can be submitted many times."""

    def __init__(self) -> None:
        self._actions: list[tuple[str, Lane, _Action]] = []
        self._buffers: list[Buffer] = []

    def host_to_device(self, buffer: Buffer, values: ArrayLike) -> None:
        require_buffers(buffer)
        array = buffer.fitted(values)

        def copy(context: Context, results: list[Array]) -> float:
            context.write(buffer, array)
            return context.copy_time_us(buffer.size_bytes)

        self._add("host_to_device", "host_to_device", copy, [buffer])

    def device_to_host(self, buffer: Buffer) -> None:
        """Append the buffer's contents to the program's results."""
        require_buffers(buffer)

        def copy(context: Context, results: list[Array]) -> float:
            results.append(context.read(buffer))
            return context.copy_time_us(buffer.size_bytes)

        self._add("device_to_host", "device_to_host", copy, [buffer])

    def matmul(
        self,
        a: Buffer,
        b: Buffer,
        *,
        out: Buffer,
        bias: Buffer | None = None,
        transpose_a: bool = False,
        transpose_b: bool = False,
        activation: str = "",
    ) -> None:
        """out = activation(a @ b + bias), on the cube."""
        step = Instruction(
            op="matmul", transpose_a=transpose_a, transpose_b=transpose_b, activation=activation
        )
        self._kernel("matmul", step, [a, b] if bias is None else [a, b, bias], out)

    def vector(self, function: str, *operands: Buffer, out: Buffer) -> None:
        """An element-wise operator such as "add", or "softmax". `out` may be an operand."""
        self._kernel(function, Instruction(op="vector", function=function), operands, out)

    def submit(self, where: Context | Stream) -> Event[list[Array]]:
        """Enqueue it on a stream, or a context's default one. `wait` gives what was copied back."""
        stream = where.default_stream if isinstance(where, Context) else where
        context = Context.of(stream)
        for buffer in self._buffers:
            if buffer.device != context.device:
                message = f"{buffer.handle} is on device {buffer.device}, not {context.device}."
                raise BadInput("wrong_device", message, "Allocate it in this context.")
        results: list[Array] = []
        for name, lane, action in self._actions:
            stream.enqueue(name, lane, partial(_perform, action, context, results))
        return stream.enqueue("results", "none", lambda: (0.0, results))

    def _add(self, name: str, lane: Lane, action: _Action, buffers: Sequence[Buffer]) -> None:
        self._actions.append((name, lane, action))
        self._buffers += buffers

    def _kernel(
        self, name: str, step: Instruction, operands: Sequence[Buffer], out: Buffer
    ) -> None:
        require_buffers(*operands, out)
        builder = Builder(name, opset=LATEST_OPSET)
        inputs = [builder.input(buffer.handle, buffer.shape, buffer.dtype) for buffer in operands]
        graph = builder.finish(out=lower(builder, step, inputs, out.shape, out.dtype))
        graph.bare = True
        self._add(name, "compute", partial(_launch, graph, operands, out), [*operands, out])


def _perform(action: _Action, context: Context, results: list[Array]) -> tuple[float, None]:
    return action(context, results), None


def _launch(
    graph: Graph, operands: Sequence[Buffer], out: Buffer, context: Context, results: list[Array]
) -> float:
    # The buffers' own types hold, so nothing is lowered.
    model = compile_graph(graph, context.chip, Options(precision="fp32"))
    require_features(model, context)
    engine = Engine(model)
    values = {t.name: context.read(b) for t, b in zip(graph.inputs, operands, strict=True)}
    launcher = KernelLauncher(context, engine, Meter(model, pinned=False), alone=True)
    try:
        list(launcher.run(values))
    finally:
        context.complete(launcher.time_us)
    context.write(out, engine.outputs()["out"])
    return launcher.time_us
