"""The `hccl` backend of torch.distributed. Gloo carries the values over the loopback interface.

Before each collective, the ranks tell each other when they reach it in simulated time. It starts
when the last has, and takes as long as the links between their devices need.
"""

import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple, dataclass
from datetime import timedelta
from functools import partial
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _create_work_from_future

from npucli.compiler.codegen import Plan, Scheduled
from npucli.compiler.codegen.bus import Misses
from npucli.compiler.codegen.estimate import Cost
from npucli.compiler.kernels import Kernel
from npucli.errors import NpuError
from npucli.faces.torch import failures, generators, session
from npucli.faces.torch.aten import KEY, overload_of
from npucli.faces.torch.device import Device
from npucli.faces.torch.native import hidden
from npucli.faces.torch.operands import Operands, tensors_in
from npucli.faces.torch.session import Session
from npucli.faces.torch.valueless import lacks_values
from npucli.interconnect.collectives import Kind, exchange, send_us
from npucli.interconnect.links import ONE_NODE, Fabric
from npucli.ops.work import Collective

# HCCL's own default for HCCL_EXEC_TIMEOUT.
_TIMEOUT_S = 1836
_LINGER = timedelta(seconds=30)
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(["allreduce_", "allreduce_coalesced_", "barrier"], "all_reduce"),
    **dict.fromkeys(["allgather_", "_allgather_base_", "gather_"], "all_gather"),
    **dict.fromkeys(["allgather_coalesced_", "allgather_into_tensor_coalesced_"], "all_gather"),
    **dict.fromkeys(["reduce_scatter_", "_reduce_scatter_base_", "scatter_"], "reduce_scatter"),
    **dict.fromkeys(["alltoall_", "alltoall_base_"], "all_to_all"),
    "reduce_scatter_tensor_coalesced_": "reduce_scatter",
    "broadcast_": "broadcast",
    "reduce_": "reduce",
}
_POINT_TO_POINT = ("send", "recv_")
# Before each message, its sender says under this tag when it will have arrived.
_ARRIVAL_TAG = (1 << 31) - 1


@dataclass(frozen=True)
class _Rank:
    # Infinite if its device has failed.
    arrival_us: float
    node: float
    device: float
    link_rate: float


class _Group:
    """The ranks of a process group, joined for CPU tensors."""

    def __init__(self, group: dist.ProcessGroup, node: int) -> None:
        self.name, self.node = group.group_name, node
        self.on_host = dist.ProcessGroup(group.get_group_store(), group.rank(), group.size())
        kind, gloo = dist.ProcessGroup.BackendType.GLOO, group._get_backend(torch.device("npu"))
        self.on_host._register_backend(torch.device("cpu"), kind, gloo)
        self.on_host._set_default_backend(kind)
        self.is_broken = False
        # Gloo drops a transfer that nobody holds.
        self.under_way: set[object] = set()

    def tell(self, own: _Rank) -> tuple[dist.Work, torch.Tensor]:
        table = torch.zeros(self.on_host.size(), 4, dtype=torch.float64, device="cpu")
        table[self.on_host.rank()] = table.new_tensor(astuple(own))
        return self.on_host.allreduce([table]), table

    def announce(self, peer: int, arrival_us: float) -> dist.Work:
        arrival = torch.tensor([arrival_us], dtype=torch.float64, device="cpu")
        return self.on_host.send([arrival], peer, _ARRIVAL_TAG)

    def meet(self, now: Session, device: Device, collective: str) -> list[_Rank]:
        context = device.context
        link_rate = context.conditions.link_rate
        own = _Rank(now.next_start_us(device), self.node, context.device, link_rate)
        work, table = self.tell(own)
        try:
            work.wait(timedelta(seconds=_timeout_s()))
        except RuntimeError:
            self.time_out(now, device, collective)
        ranks = [_Rank(*row) for row in table.tolist()]
        for number, rank in enumerate(ranks if ranks[1:] else ()):
            if rank.arrival_us == torch.inf or not rank.link_rate:
                self.time_out(now, device, collective, number)
        return ranks

    def time_out(
        self, now: Session, device: Device, collective: str, peer: int | None = None
    ) -> NoReturn:
        self.is_broken = True
        now.halt(device, failures.timed_out(collective, self.name, peer))


class _Transfer(dist.Work):
    """A send or a receive. Waiting for it holds the stream until the data has arrived."""

    def __init__(
        self, group: _Group, device: Device, peer: int, parts: list[Any], arrival: torch.Tensor
    ) -> None:
        super().__init__()
        self._group, self._device, self._peer = group, device, peer
        self._parts, self._arrival = parts, arrival
        group.under_way.add(self)

    def is_completed(self) -> bool:
        return not self._parts

    def wait(self, timeout: timedelta | None = None) -> bool:
        now = session.current()
        while self._parts:
            try:
                self._parts.pop(0).wait(timeout or timedelta(seconds=_timeout_s()))
            except RuntimeError:
                self._arrival.fill_(torch.inf)
            if self._arrival.isinf():
                self._group.time_out(now, self._device, "SendRecv", self._peer)
        self._group.under_way.discard(self)
        now.hold(self._device, self._arrival.item())
        return True


_groups: weakref.WeakKeyDictionary[dist.ProcessGroup, _Group] = weakref.WeakKeyDictionary()


def _abandon_groups(now: Session) -> None:
    """Spare the other ranks the half hour that they would really wait for this one."""
    for group in _groups.values():
        if not group.is_broken:
            group.is_broken = True
            now.on_close.append(partial(_linger, group.tell(_Rank(torch.inf, 0, 0, 0))[0]))
            for peer in set(range(group.on_host.size())) - {group.on_host.rank()}:
                with suppress(RuntimeError):  # It has gone already.
                    group.under_way.add(group.announce(peer, torch.inf))


def _linger(work: dist.Work) -> None:
    # torchrun ends every rank when one exits, and the others must first have their say.
    with suppress(RuntimeError):
        work.wait(_LINGER)


def _timeout_s() -> float:
    return float(os.getenv("HCCL_EXEC_TIMEOUT", _TIMEOUT_S)) or _TIMEOUT_S


def _create(store: dist.Store, rank: int, size: int, timeout: timedelta) -> dist.ProcessGroupGloo:
    options = dist.ProcessGroupGloo._Options()
    options._devices = [dist.ProcessGroupGloo.create_device(hostname="127.0.0.1")]
    options._timeout = timeout
    backend = dist.ProcessGroupGloo(store, rank, size, options)
    if not dist.is_initialized():
        session.current().leads = rank == 0
        generators.serve_dtensor()
    return backend


def _kernel(name: str, *args: Any, **kwargs: Any) -> Any:
    operands, now, overload = Operands(), session.current(), overload_of(f"c10d::{name}")
    place = [each.name for each in overload._schema.arguments].index("process_group")
    if (given := dist.ProcessGroup.unbox(args[place])) not in _groups:
        _groups[given] = _Group(given, now.server.devices.info().server.node_number)
        now.on_failure.append(partial(_abandon_groups, now))
    group, lowered = _groups[given], [operands.lower(each) for each in args[:place]]
    if "_base_" in name and "alltoall" not in name:
        # HCCL counts elements, and gloo would also compare shapes.
        lowered = [view.view(-1) for view in lowered]
    run = partial(overload, *lowered, group.on_host.boxed(), *args[place + 1 :], **kwargs)
    size_bytes = max(sum(t.nbytes for t in tensors_in(each)) for each in lowered)
    now.prepare(device := now.device(operands.index()))
    if name in _POINT_TO_POINT:
        return _transfer(now, device, group, name, args[place + 1], size_bytes, run).boxed()

    label = _label(_KINDS[name])
    ranks = group.meet(now, device, label)
    try:
        if now.wishes.values or not any(map(lacks_values, operands.views)):
            found = run()
            dist.Work.unbox(found[-1] if isinstance(found, tuple) else found).wait()
        _charge(now, device, group.node, ranks, _KINDS[name], size_bytes)
    except (NpuError, RuntimeError) as error:
        # A link is down, or a rank has died meanwhile.
        if isinstance(error, RuntimeError) and "gloo/transport" not in str(error):
            raise
        group.time_out(now, device, label)
    if name == "barrier":
        now.wait("barrier", now.stream_end_us(device))

    future: torch.futures.Future[Any] = torch.futures.Future()
    future.set_result(tensors_in(args[0]))
    work = _create_work_from_future(future).boxed()
    return (args[0], work) if len(overload._schema.returns) > 1 else work


def _transfer(
    now: Session,
    device: Device,
    group: _Group,
    name: str,
    peer: int,
    size_bytes: int,
    run: Callable[[], Any],
) -> _Transfer:
    arrival = torch.zeros(1, dtype=torch.float64, device="cpu")
    # A pair may not wait for the whole group to say where its ranks are.
    time_us = send_us(size_bytes, device.chip, Fabric.typical(device.chip, 2))
    if name == "send":
        arrival.fill_(now.occupy(device, "link", time_us) + time_us)
    try:
        if name == "send":
            notice = group.announce(peer, arrival.item())
        else:
            notice = group.on_host.recv([arrival], peer, _ARRIVAL_TAG)
        return _Transfer(group, device, peer, [notice, dist.Work.unbox(run())], arrival)
    except RuntimeError as error:
        if "gloo/transport" not in str(error):
            raise
    return group.time_out(now, device, "SendRecv", peer)


def _label(kind: Kind) -> str:
    return "".join(word.capitalize() for word in kind.split("_"))


def _charge(
    now: Session, device: Device, node: int, ranks: list[_Rank], kind: Kind, size_bytes: int
) -> None:
    devices = [int(rank.device) for rank in ranks if rank.node == node]
    if len(set(devices)) < len(devices):
        raise RuntimeError(
            f"HCCL function error: error code is 1. The ranks are on devices {devices}, and each "
            "needs one of its own: call torch.npu.set_device(local_rank) first."
        )
    if (key := ("fabric", *devices, *(rank.link_rate for rank in ranks))) not in device.known:
        device.known[key] = Fabric.of(device.chip, now.server.devices.topology(), devices)
    nodes, network = sorted({str(int(rank.node)) for rank in ranks}), ONE_NODE
    if nodes[1:]:
        network = now.server.on(",".join(nodes)).fabric.network(devices)
    cost = exchange(kind, size_bytes, device.chip, device.known[key], network=network)
    start_us = now.occupy(device, "link", cost.time_us, max(rank.arrival_us for rank in ranks))
    work = Collective(kind=kind, size_bytes=size_bytes)
    plan = Plan(work=work, conditions=device.timeline.conditions)
    entry = Scheduled(start_us, plan, Misses(0, 0), Cost(time_us=cost.time_us), cost.algorithm)
    now.announce(device, Kernel(f"hcom_{kind}", _label(kind), work, (), ()), entry)


def _refuse_any_source(*args: Any) -> NoReturn:
    raise NotImplementedError("A receive from any rank is not simulated: give src.")


def register(c10d: torch.library.Library) -> None:
    dist.Backend.register_backend("hccl", _create, devices=["npu"])
    # What a rank does about a new group that leaves it out.
    dist.ProcessGroupGloo.perform_nocolor_split = lambda backend, device: None
    dist.is_hccl_available = lambda: True
    c10d.impl("recv_any_source_", _refuse_any_source, KEY, allow_override=True)
    for name in (*_KINDS, *_POINT_TO_POINT):
        c10d.impl(name, hidden(partial(_kernel, name)), KEY, allow_override=True)
