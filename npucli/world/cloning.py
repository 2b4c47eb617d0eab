"""Putting on a new server what was seen on a real one: processes, memory, events and counters."""

from typing import Annotated

from msgspec import Meta, Struct

from npucli.catalog.effects import Effects
from npucli.catalog.events import load_catalogue
from npucli.catalog.faults import Fault, Variant, load_fault
from npucli.driver import defects
from npucli.driver.physics import PAGE_BYTES, RETIRED_LIMIT_PAGES
from npucli.driver.state import Ecc
from npucli.names import check_name
from npucli.node.node import Node
from npucli.sip.decoding import decode_word
from npucli.sip.state import Listing
from npucli.world import injection, jobs
from npucli.world.events import Cloned
from npucli.world.simulation import Simulation
from npucli.world.state import JobSpec, Rank
from npucli.world.world import World

Count = Annotated[int, Meta(ge=0)]
UNEXPLAINED = "unexplained"


class SeenProcess(Struct, frozen=True, kw_only=True):
    """It becomes a virtual job. Each tuple has an item for each of its devices."""

    job_name: str
    pid: Annotated[int, Meta(ge=0, lt=1 << 31)] | None
    devices: tuple[int, ...]
    ranks: tuple[Rank, ...]
    listings: tuple[Listing, ...]


class SeenDevice(Struct, frozen=True, kw_only=True):
    answers: bool = True
    # The status words of its active events.
    words: tuple[Annotated[int, Meta(ge=0)], ...] = ()
    # Memory that is in use, and neither the system's nor a process's.
    unexplained_bytes: Count = 0
    ecc: Ecc
    retired_pages: Annotated[int, Meta(ge=0, le=RETIRED_LIMIT_PAGES)] = 0


class Scene(Struct, frozen=True):
    devices: tuple[SeenDevice, ...]
    processes: tuple[SeenProcess, ...]


def stage(world: Simulation, node: Node, scene: Scene, *, keep_pids: bool = False) -> None:
    """On a server that has just been built. Its readings are settled afterwards."""
    world.touch(node.number).record(Cloned(keep_pids), [], "cloned the output of npu-smi")
    for device, seen in zip(node.select(None), scene.devices, strict=False):
        _stage_memory(node, device, seen)
    for process in scene.processes:
        _start(world, node, process, keep_pids)
    world.settle()
    defects.settle_heat(world.touch(node.number).driver, node.now_us)
    # Last, since a device with these might have refused the work that it is seen to run.
    for device, seen in zip(node.select(None), scene.devices, strict=False):
        faults = [*map(_lasting_event, seen.words)]
        for fault in faults if seen.answers else [*faults, load_fault("query-failure")]:
            injection.arm(world, node, fault, device, injection.Injection())
        for page in _top_pages(node, device, seen.retired_pages):
            node.driver.retire_page(device, page)
    world.settle()


def _top_pages(node: Node, device: int, count: int) -> list[int]:
    pages = node.definition.slots[device].memory_bytes // PAGE_BYTES
    return [page * PAGE_BYTES for page in range(pages - count, pages)]


def _stage_memory(node: Node, device: int, seen: SeenDevice) -> None:
    sip = node.sip
    defects.set_ecc_record(node.driver, device, seen.ecc)
    for page in _top_pages(node, device, seen.retired_pages):
        sip.memory.fence(device, page)
    if seen.unexplained_bytes:
        holder = sip.processes.add("dead", UNEXPLAINED)
        holder.listings[device] = Listing(name=None)
        size = seen.unexplained_bytes
        sip.memory.allocate(device, size, name=UNEXPLAINED, owner=holder, rounded=False)


def _start(world: World, node: Node, seen: SeenProcess, keep_pids: bool) -> None:
    devices = tuple(node.select(list(seen.devices)))
    name = check_name(seen.job_name) + f".{node.name}" * (world.node_count > 1)
    spec = JobSpec(name=name, devices=devices, ranks=seen.ranks)
    process = node.sip.processes.get(jobs.start(world, spec, [node.number]).placements[0].process)
    assert process is not None
    process.listings = dict(zip(devices, seen.listings, strict=False))
    if keep_pids and seen.pid is not None:
        process.pid = seen.pid
    else:
        node.sip.processes.disown(process)


def _lasting_event(word: int) -> Fault:
    """The event stays until its remedy, and spares the work that was seen to outlive it."""
    meaning, catalogue = decode_word(word), load_catalogue()
    event = catalogue.by_name(meaning.name)
    remedy = (event and event.cured_by) or catalogue.handling[meaning.handling].cured_by
    variant = Variant(
        name="cloned",
        symptom=meaning.description,
        cure=meaning.advice,
        effects=Effects(raises=(f"0x{word:016X}",)),
        cured_by=remedy,
    )
    name = f"0x{meaning.event_id:08X}" if meaning.event_id else meaning.name
    return Fault(name=name, summary=meaning.description, variant=(variant,))
