"""Recurrent layers. The three kinds differ only in their cell."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from msgspec import Struct

from npucli.ops import work
from npucli.ops.costs import traffic
from npucli.ops.declaration import Call, Cost, Outputs, find, operator, require, supported
from npucli.ops.tensors import Array, TensorType

Activation = Callable[[Array], Array]
_ACTIVATIONS = ("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus")
_SUPPORTED = {"direction": ("forward", "reverse", "bidirectional")}


class _Direction(Struct, frozen=True):
    """What a cell needs besides its input and its state."""

    recurrence: Array
    recurrence_bias: Array
    peepholes: Array | None
    activations: Sequence[Activation]
    linear_before_reset: int
    input_forget: int


# From the input's projection and the state, the next state, whose first part is the output.
Cell = Callable[[_Direction, Array, list[Array]], list[Array]]


def _simple_cell(layer: _Direction, projected: Array, state: list[Array]) -> list[Array]:
    return [layer.activations[0](projected + state[0] @ layer.recurrence.T + layer.recurrence_bias)]


def _gru_cell(layer: _Direction, projected: Array, state: list[Array]) -> list[Array]:
    [hidden], (gate, squash) = state, layer.activations
    split = 2 * hidden.shape[1]
    weights, bias = layer.recurrence, layer.recurrence_bias
    gates = gate(projected[:, :split] + hidden @ weights[:split].T + bias[:split])
    update, reset = np.split(gates, 2, 1)
    if layer.linear_before_reset:
        recalled = reset * (hidden @ weights[split:].T + bias[split:])
    else:
        recalled = (reset * hidden) @ weights[split:].T + bias[split:]
    return [(1 - update) * squash(projected[:, split:] + recalled) + update * hidden]


def _lstm_cell(layer: _Direction, projected: Array, state: list[Array]) -> list[Array]:
    (hidden, memory), (gate, squash, emit) = state, layer.activations
    gates = projected + hidden @ layer.recurrence.T + layer.recurrence_bias
    admit, output, forget, candidate = np.split(gates, 4, 1)
    peep = np.zeros(3, gates.dtype) if layer.peepholes is None else layer.peepholes.reshape(3, -1)
    admit = gate(admit + peep[0] * memory)
    forget = 1 - admit if layer.input_forget else gate(forget + peep[2] * memory)
    memory = forget * memory + admit * squash(candidate)
    return [gate(output + peep[1] * memory) * emit(memory), memory]


def _activate(name: str, clip: float | None, x: Array) -> Array:
    return find(name).kernel(x if clip is None else x.clip(-clip, clip))


def _shape(call: Call) -> list[TensorType]:
    x, (directions, gates, hidden) = call[0], call[2].shape
    for name in call.attrs["activations"] or ():
        supported("each activation", name.capitalize(), _ACTIVATIONS)
    wanted = (1 + (call.attrs["direction"] == "bidirectional"), gates, x.shape[2])
    require(call[1].shape == wanted, f"The input weights must be {list(wanted)}", call[1])
    first, second, _ = x.shape
    if call.attrs["layout"]:
        y, state = (first, second, directions, hidden), (first, directions, hidden)
    else:
        y, state = (first, directions, second, hidden), (directions, second, hidden)
    return [TensorType(x.dtype, shape) for shape in (y, state, state)]


def _work(call: Call, outputs: Outputs) -> work.Work:
    """A product for each step and direction."""
    x, (directions, gates, hidden) = call[0], call[2].shape
    steps, batch = x.shape[1::-1] if call.attrs["layout"] else x.shape[:2]
    return work.MatMul(
        batch=steps * directions,
        m=batch,
        n=gates,
        k=x.shape[2] + hidden,
        dtype=x.dtype.name,
        out_dtype=x.dtype.name,
        transpose_b=True,
        epilogue=work.Epilogue(bias=True, activation="Sigmoid", passes=work.Passes(4, 2)),
        **traffic(call, outputs),
    )


def _unroll(
    cell: Cell,
    layer: _Direction,
    projected: Array,
    state: list[Array],
    lengths: Array,
    steps: range,
) -> tuple[Array, list[Array]]:
    y = np.zeros((len(projected), *state[0].shape), projected.dtype)
    for step in steps:
        live = (step < lengths)[:, None]
        moved = zip(cell(layer, projected[step], state), state, strict=True)
        state = [np.where(live, new, old) for new, old in moved]
        y[step] = np.where(live, state[0], 0)
    return y, state


def _register(name: str, cell: Cell, default_activations: Sequence[str]) -> None:
    @operator(name, since=7, shape=_shape, cost=Cost(_work, "cube"), only=_SUPPORTED)
    def kernel(
        x: Array,
        w: Array,
        r: Array,
        bias: Array | None = None,
        lengths: Array | None = None,
        initial_hidden: Array | None = None,
        initial_memory: Array | None = None,
        peepholes: Array | None = None,
        *,
        activations: Sequence[str] | None = None,
        clip: float | None = None,
        direction: str = "forward",
        hidden_size: int | None = None,
        input_forget: int = 0,
        layout: int = 0,
        linear_before_reset: int = 0,
    ) -> tuple[Array, ...]:
        def time_major(array: Array) -> Array:
            return array.swapaxes(0, 1) if layout else array

        x, count = time_major(x), len(default_activations)
        blank = np.zeros((len(r), x.shape[1], r.shape[2]), x.dtype)
        starts = [blank if s is None else time_major(s) for s in (initial_hidden, initial_memory)]
        bias = np.zeros((len(r), 2 * r.shape[1]), x.dtype) if bias is None else bias
        lengths = np.full(x.shape[1], len(x)) if lengths is None else lengths
        names = activations or [*default_activations] * len(r)
        functions = [functools.partial(_activate, n.capitalize(), clip) for n in names]
        outputs, finals = [], []
        for side in range(len(r)):
            input_bias, recurrence_bias = np.split(bias[side], 2)
            layer = _Direction(
                r[side],
                recurrence_bias,
                None if peepholes is None else peepholes[side],
                functions[side * count : (side + 1) * count],
                linear_before_reset,
                input_forget,
            )
            state = [start[side] for start in starts[: 2 if cell is _lstm_cell else 1]]
            steps = range(len(x))[:: -1 if side or direction == "reverse" else 1]
            y, state = _unroll(cell, layer, x @ w[side].T + input_bias, state, lengths, steps)
            outputs.append(y)
            finals.append(state)
        y = np.stack(outputs, 1)
        states = (time_major(np.stack(parts)) for parts in zip(*finals, strict=True))
        return y.transpose(2, 0, 1, 3) if layout else y, *states


_register("RNN", _simple_cell, ["Tanh"])
_register("GRU", _gru_cell, ["Sigmoid", "Tanh"])
_register("LSTM", _lstm_cell, ["Sigmoid", "Tanh", "Tanh"])
