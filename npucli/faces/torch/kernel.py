"""The one kernel behind every operator: check, compute on the CPU, then charge the device."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from npucli.catalog.pytorch import load_rules
from npucli.compiler.codegen import Scheduled
from npucli.compiler.kernels import Kernel
from npucli.faces.torch import costs, failures, generators, session, valueless
from npucli.faces.torch.device import Device
from npucli.faces.torch.host_kernels import in_float32
from npucli.faces.torch.lowering import Operation, dtype_name, elementwise, kernels_of, on_host
from npucli.faces.torch.operands import (
    Operands,
    adopt,
    extents,
    follow,
    mixed_devices,
    narrowed,
    no_host_memory,
    tensors_in,
    warn_once,
)
from npucli.faces.torch.session import Session
from npucli.ops.work import Move

_MAX_FORMS = 20_000
# The CPU lacks some kernels for half precision that a device has.
_NO_HALF_KERNEL = re.compile("not implemented for '(Half|BFloat16)'")


@dataclass(slots=True)
class _Form:
    """What is known of calls with the same shapes, types and options."""

    waits: bool
    output_sizes: list[int] | None = None
    kernels: Sequence[Kernel] = ()
    # With their times, where those do not depend on what L2 holds.
    timed: list[tuple[Kernel, Scheduled]] | None = None
    # Without values: the result as meta tensors, by the call's real numbers.
    outlines: dict[object, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Operator:
    # As PyTorch names it, and as `state/pytorch.toml` does.
    label: str
    name: str
    compute: Callable[..., Any]
    # With their defaults, in order.
    parameters: Mapping[str, Any]
    # The place and name of each argument that it writes to.
    written: Sequence[tuple[int, str]] = ()
    is_random: bool = False
    # The host needs the result, if only for its shape.
    waits: bool = False
    takes_cpu_tensors: bool = False
    falls_back: bool = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.run(args, kwargs)

    def run(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """A small operator spends more here than in its arithmetic, so each line counts."""
        operands, now = Operands(), session.current()
        host_args = list(map(operands.lower, args))
        host_kwargs = (
            dict(zip(kwargs, map(operands.lower, kwargs.values()), strict=True)) if kwargs else {}
        )
        device = now.device(operands.index())
        if operands.strays and not self._admits_strays(args):
            raise mixed_devices(f"npu:{device.index}", "cpu")
        now.prepare(device)
        form = device.known.get(key := (self, *kwargs, *operands.form))
        if form is None:
            self._admit(now, device, [view.dtype for view in operands.views], kwargs.get("dtype"))
            if len(device.known) > _MAX_FORMS:
                device.known.clear()
            form = device.known[key] = _Form(self.waits or self.falls_back or self._masks(operands))

        found = self._result(now, device, operands, form, host_args, host_kwargs)
        if operands.target is not None and operands.target.type != "npu":
            return tree_map_only(torch.Tensor, lambda t: t.to(operands.target), found)
        views: list[torch.Tensor] = []
        outputs: list[torch.Tensor] = []
        if self.written:
            views, outputs = self._written(host_args, host_kwargs), self._written(args, kwargs)
            for tensor, view in zip(outputs, views, strict=True):
                if tensor is not view:
                    follow(now, device, tensor, view)
        result = self._raised(now, device, found, views, outputs)

        if form.output_sizes != (sizes := list(map(torch.Tensor.numel, views))):
            arguments = {**self.parameters, **dict(zip(self.parameters, host_args, strict=False))}
            operation = self._operation(arguments | host_kwargs, operands, views)
            rule = on_host if self.falls_back else costs.RULES.get(self.name, elementwise)
            form.kernels = kernels_of(operation, self.label, rule)
            form.output_sizes, form.timed = sizes, None
        if device.effect and form.kernels and now.wishes.values:
            _pass_through(device, form.kernels[-1], views)
        now.launch(device, form.timed or _timed(now, device, form, operands.tensors, outputs))
        if form.waits:
            now.wait(self.label, now.stream_end_us(device))
        return result

    def _written(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
        return tensors_in(
            [args[n] if n < len(args) else kwargs.get(key) for n, key in self.written]
        )

    def _admits_strays(self, args: Sequence[Any]) -> bool:
        """Indices may stay on the CPU, but not what they select from, or what is put there."""
        if self.name in ("index", "_index_put_impl"):
            return not any(t.is_cpu and t.dim() for t in tensors_in([args[0], *args[2:]]))
        return self.takes_cpu_tensors

    def _masks(self, operands: Operands) -> bool:
        """Whether it selects by a mask, so that the size of the result depends on data."""
        return self.name == "index" and any(v.dtype is torch.bool for v in operands.views[1:])

    def _admit(
        self, now: Session, device: Device, dtypes: list[torch.dtype], wanted: torch.dtype | None
    ) -> None:
        if not now.stack.toolkit_fits:
            now.fail(failures.missing_kernel(self.name), "", device.index)
        if self.falls_back:
            warn_once(now, failures.falls_back(self.label))
        # Copying and reading out are the runtime's work, whatever the type.
        if self.name in ("_local_scalar_dense", "copy", "clone") or self.falls_back:
            return
        refused = load_rules().refused_dtypes(self.name, device.context.features)
        for name in sorted(refused & {dtype_name(dtype) for dtype in (*dtypes, wanted)}):
            function = f"call {failures.api_name(self.name)} failed"
            now.fail(failures.refused(self.label, name), function, device.index)

    def _result(
        self,
        now: Session,
        device: Device,
        operands: Operands,
        form: _Form,
        args: list[Any],
        kwargs: dict[str, Any],
    ) -> Any:
        if not now.wishes.values:
            written = self._written(args, kwargs)
            found = valueless.outline(self.compute, operands, written, form.outlines, args, kwargs)
            if found is not valueless.NEEDS_VALUES:
                return found
        try:
            if torch.is_autocast_enabled("cpu"):
                with torch.autocast("cpu", enabled=False):
                    return self._result(now, device, operands, form, args, kwargs)
            if not self.is_random:
                return self.compute(*args, **kwargs)
            with generators.drawing_from(_generator(operands, device)):
                return self.compute(*args, **kwargs)
        except RuntimeError as error:
            if _NO_HALF_KERNEL.search(str(error)) and not self.written:
                return in_float32(self.compute, *args, **kwargs)
            if not (wanted := re.search(r"you tried to allocate (\d+) bytes", str(error))):
                raise
        # The device may have no room either, which is then the error to give.
        now.free(now.allocate(device, int(wanted[1])))
        return now.fail(no_host_memory(int(wanted[1])), "", device.index)

    def _raised(
        self,
        now: Session,
        device: Device,
        found: Any,
        views: list[torch.Tensor],
        outputs: list[torch.Tensor],
    ) -> Any:
        """A result with its tensors on the device. New ones join `views` and `outputs`."""
        if isinstance(found, torch.Tensor):
            if self.written:
                for view, tensor in zip(views, outputs, strict=True):
                    if view is found:
                        return tensor
            if found.layout is not torch.strided or found.is_nested or found.is_quantized:
                raise failures.only_dense(self.label)
            if found.dtype is torch.float64:
                found = found.to(narrowed(now, found.dtype))
            views.append(found)
            outputs.append(adopt(now, device, found))
            return outputs[-1]
        if isinstance(found, list | tuple):
            raised = [self._raised(now, device, each, views, outputs) for each in found]
            return raised if isinstance(found, list) else tuple(raised)
        return found

    def _operation(
        self, arguments: dict[str, Any], operands: Operands, outputs: list[torch.Tensor]
    ) -> Operation:
        # An `out` argument is only written; the first argument of an in-place operator is read too.
        unread = {id(t) for at, key in self.written if at for t in tensors_in(arguments[key])}
        is_update = self.label.partition(".")[0].endswith("_")
        inputs = [view for view in operands.views if is_update or id(view) not in unread]
        return Operation(self.name, arguments, inputs, outputs)


def _timed(
    now: Session,
    device: Device,
    form: _Form,
    inputs: list[torch.Tensor],
    outputs: list[torch.Tensor],
) -> list[tuple[Kernel, Scheduled]]:
    reads, writes = extents(inputs), extents(outputs)
    with now.lock:
        timed = [(each, device.timeline.cost(each.work, reads, writes)) for each in form.kernels]
    if not reads and not writes:
        form.timed = timed
    return timed


def _generator(operands: Operands, device: Device) -> torch.Generator:
    if operands.generator is None:
        return generators.of_device(device.index)
    if (kind := operands.generator.device.type) != "npu":
        raise RuntimeError(f"Expected a 'npu' device type for generator but found '{kind}'")
    return operands.generator


def _pass_through(device: Device, kernel: Kernel, views: list[torch.Tensor]) -> None:
    """Let the hardware have its effect on what the AI cores computed."""
    if device.effect and kernel.unit in ("cube", "vector") and not isinstance(kernel.work, Move):
        for view in views:
            if view.is_floating_point() and view.numel():
                dense = view.contiguous()
                data = dense.view(-1).view(torch.uint8).numpy().data
                device.effect.apply(data, view.itemsize, device.context.conditions.cores)
                view.copy_(dense)
