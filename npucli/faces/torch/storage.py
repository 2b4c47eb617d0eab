"""The operators that make device memory and copy it, which no CPU kernel can stand in for."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from npucli.faces.torch import native, session
from npucli.faces.torch.aten import operator_of
from npucli.faces.torch.device import Device
from npucli.faces.torch.operands import adopt, index_of, narrowed
from npucli.faces.torch.session import Session
from npucli.faces.torch.valueless import lacks_values
from npucli.interconnect.collectives import send_us
from npucli.interconnect.links import Fabric

_aten = torch.ops.aten


def _empty(make: Callable[..., torch.Tensor], *geometry: list[int], **options: Any) -> torch.Tensor:
    if options.get("pin_memory"):
        raise RuntimeError("Only dense CPU tensors can be pinned")
    now = session.current()
    device = now.device(index_of(options["device"]))
    outline = make(*geometry, **options | {"device": "meta"})
    # An empty tensor is given its storage later, as by torch.load, and must agree with that.
    if outline.dtype is torch.float64 and outline.numel():
        outline = make(
            *geometry, **options | {"device": "meta", "dtype": narrowed(now, outline.dtype)}
        )
    return adopt(now, device, outline)


def _emptied(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.set_(tensor.new_empty(0))


def _to_copy(tensor: torch.Tensor, *, non_blocking: bool = False, **options: Any) -> torch.Tensor:
    target, dtype = options.get("device") or tensor.device, options.get("dtype") or tensor.dtype
    memory_format = options.get("memory_format") or torch.preserve_format
    if target.type == "npu":
        dtype = narrowed(session.current(), dtype)
        if index_of(target) == tensor.get_device():
            if dtype is tensor.dtype:
                return operator_of(_aten.clone.default)(tensor, memory_format=memory_format)
            cast = operator_of(_aten._to_copy.default)
            return cast(tensor, dtype=dtype, memory_format=memory_format)
    copy = torch.empty_like(tensor, dtype=dtype, device=target, memory_format=memory_format)
    return _copy(copy, tensor, non_blocking)


def _copy(target: torch.Tensor, source: Any, non_blocking: bool = False) -> torch.Tensor:
    if not isinstance(source, torch.Tensor):  # A number that PyTorch had wrapped in a tensor.
        return target.fill_(source)
    if target.get_device() == source.get_device():
        return operator_of(_aten.copy_.default)(target, source)
    now = session.current()
    to, origin = (None if t.is_cpu else now.device(t.get_device()) for t in (target, source))
    device = origin or to
    assert device is not None
    now.prepare(device)
    if now.wishes.values or not lacks_values(target):
        into, out_of = (t if t.is_cpu else native.on_host(t._cdata) for t in (target, source))
        into.detach().copy_(out_of.detach())
    if to and origin:
        time_us = _across_us(now, origin, to, target.nbytes)
        end_us = now.occupy(origin, "link", time_us, now.stream_end_us(to)) + time_us
        now.hold(to, end_us)
    else:
        time_us = device.context.copy_time_us((target if to else source).nbytes)
        end_us = now.occupy(device, "upload" if to else "download", time_us) + time_us
        if not non_blocking:
            now.wait("copy to the device" if to else "copy to the host", end_us)
    for observer in now.observers:
        observer.copied(device, time_us)
    return target


def _across_us(now: Session, origin: Device, to: Device, size_bytes: int) -> float:
    ends = [origin.context.device, to.context.device]
    if (key := ("fabric", *ends)) not in origin.known:
        origin.known[key] = Fabric.of(origin.chip, now.server.devices.topology(), ends)
    with now.calling("aclrtMemcpyAsync", origin.index):
        return send_us(size_bytes, origin.chip, origin.known[key])


def may_share_a_parameter(tensor: torch.Tensor, other: torch.Tensor) -> bool:
    """With this, a module keeps its parameters as it moves, and tied weights stay tied."""
    return all(t.layout is torch.strided and (t.is_cpu or t.is_npu) for t in (tensor, other))


KERNELS: dict[str, Callable[..., Any]] = {
    "empty.memory_format": partial(_empty, torch.empty),
    "empty_strided": partial(_empty, torch.empty_strided),
    "set_": _emptied,
    "_to_copy": _to_copy,
    "copy_": _copy,
    # One cache serves all streams, so there is nothing to hold back.
    "record_stream": lambda tensor, stream: None,
}
