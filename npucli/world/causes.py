"""Hidden causes: an injected fault strikes, may strike again, and ends by time or by a remedy."""

from collections.abc import Sequence

from npucli.catalog.effects import PCIE_LANES, Remedy
from npucli.catalog.events import word_of
from npucli.chance import draw
from npucli.driver import defects
from npucli.driver.physics import PAGE_BYTES, RETIRED_LIMIT_PAGES
from npucli.driver.state import Defect
from npucli.node.events import PcieLimited
from npucli.node.node import Node
from npucli.store.blocks import Block
from npucli.world import events, registry, spreading
from npucli.world.host_causes import HOST_CAUSES
from npucli.world.node_causes import NODE_CAUSES
from npucli.world.state import Cause
from npucli.world.world import World

# No single strike breaks more cells than the retirement table has room for.
_MOST_CELLS = RETIRED_LIMIT_PAGES
_BEHAVIOURS = HOST_CAUSES | NODE_CAUSES


def note(
    node: Node,
    cause: Cause,
    kind: type[events.CauseEvent],
    message: str,
    actor: str | None = None,
    **more: int,
) -> None:
    variant, place = cause.variant, cause.place.name if cause.place else None
    event = kind(cause.number, cause.kind, variant.name, remedy(cause), variant.at, place, **more)
    said = f"{cause.kind} at {place} {message}" if place else f"{cause.kind} {message}"
    node.tables.journal.append(node.now_us, event, node.number, [cause.device], said, actor=actor)


def remedy(cause: Cause) -> Remedy:
    """The least that ends it."""
    if cause.permanent:
        return "card"
    # Loads that fail use the fault up, though a new card would end it too.
    return "none" if cause.variant.effects.fails_loads else cause.variant.cured_by


def update(world: World, node: Node, due: Sequence[int]) -> None:
    for cause in (registry.cause(node, number) for number in due):
        if cause.strike_us is not None and cause.strike_us <= node.now_us:
            _strike(world, node, cause)
        registry.schedule_cause(node, cause)
        if cause.ends_us is not None and cause.ends_us <= node.now_us:
            if cause.variant.host:
                _BEHAVIOURS[cause.variant.host].undo(world, node, cause)
            defects.remove(node.driver, cause.device, cause.number)
            _end(world, node, cause, is_cured=cause.is_mended)


def drop_cured(world: World, node: Node) -> bool:
    """Forget the causes that a remedy has ended, and say whether there were any."""
    cured = [cause for cause in registry.struck_causes(node) if not _is_present(world, node, cause)]
    for cause in cured:
        _end(world, node, cause, is_cured=True)
    return bool(cured)


def _end(world: World, node: Node, cause: Cause, *, is_cured: bool) -> None:
    spreading.withdraw(world, node, cause)
    registry.forget_cause(node, cause)
    if is_cured:
        note(node, cause, events.Cured, "was cured")
    else:
        note(node, cause, events.Passed, "passed by itself")


def _is_present(world: World, node: Node, cause: Cause) -> bool:
    if cause.variant.host:
        return _BEHAVIOURS[cause.variant.host].is_present(world, node, cause)
    if cause.variant.at != "device":
        return True
    if cause.permanent:
        return defects.replacements(node.driver, cause.device) == cause.card
    return defects.has(node.driver, cause.device, cause.number)


def _strike(world: World, node: Node, cause: Cause) -> None:
    variant, cause.strike_us = cause.variant, None
    if cause.strikes and not _is_present(world, node, cause):
        return
    if not cause.strikes:
        registry.cause_index(node).struck.append(cause.number)
        spreading.spread(world, node, cause)
    cause.strikes += 1
    cause.card = defects.replacements(node.driver, cause.device)
    note(node, cause, events.Struck, "struck")
    if variant.host:
        _BEHAVIOURS[variant.host].begin(world, node, cause)
    elif variant.at == "device":
        _break_device(node, cause)


def _break_device(node: Node, cause: Cause) -> None:
    variant, effects, driver = cause.variant, cause.variant.effects, node.driver
    if effects.pcie_lanes < PCIE_LANES:
        message = f"its PCIe link came up with {effects.pcie_lanes} of {PCIE_LANES} lanes"
        node.record(PcieLimited(effects.pcie_lanes), [cause.device], message)
    recurs_us = variant.permanent_recurs_us if cause.permanent else None
    if recurs_us and cause.strikes < 2 * RETIRED_LIMIT_PAGES:
        cause.strike_us = node.now_us + int(recurs_us * (0.5 + _draw(node, cause, "again")))
    for_good = cause.permanent and not recurs_us
    harmless = effects.memory == "single-bit" and driver.ecc(cause.device).enabled
    defect = Defect(
        number=cause.number,
        effects=effects,
        cured_by="card" if for_good else variant.cured_by,
        words=tuple(map(word_of, effects.raises)),
        addresses=_addresses(node, cause) if effects.memory and not harmless else (),
        cores=_cores(node, cause) if effects.bad_core else (),
        count=None if for_good and effects.fails_loads else cause.count,
    )
    defects.plant(driver, cause.device, defect, node.now_us)


def _draw(node: Node, cause: Cause, *key: str | int) -> float:
    return draw(node.driver.seed, "cause", cause.number, cause.strikes, *key)


def _cores(node: Node, cause: Cause) -> tuple[int, ...]:
    masked = node.driver.masked_cores(cause.device)
    cores = [core for core in range(node.definition.chip.cores.ai_cores) if core not in masked]
    cores.sort(key=lambda core: _draw(node, cause, core))
    chosen = cores if cause.core is None else list(dict.fromkeys([cause.core, *cores]))
    return tuple(chosen[: cause.count])


def _addresses(node: Node, cause: Cause) -> tuple[int, ...]:
    """Where the errors fall. The first falls where somebody will meet it."""
    slot, sip = node.definition.slots[cause.device], node.sip
    by_page = cause.variant.effects.memory == "double-bit" and sip.driver.ecc(slot.id).enabled
    first = cause.address if cause.address is not None else _used_address(node, cause, by_page)
    pages = range(-(-slot.system_memory_bytes // PAGE_BYTES), slot.memory_bytes // PAGE_BYTES)
    spent = {*sip.driver.ecc(slot.id).retired_pages, *sip.devices[slot.id].pending_pages}
    chosen = [] if first is None else [first - first % PAGE_BYTES if by_page else first]
    for attempt in range(4 * _MOST_CELLS if pages else 0):
        if len(chosen) >= min(cause.count, _MOST_CELLS):
            break
        address = pages[int(len(pages) * _draw(node, cause, attempt))] * PAGE_BYTES
        if address not in spent and address not in chosen:
            chosen.append(address)
    return tuple(chosen)


def _used_address(node: Node, cause: Cause, by_page: bool) -> int | None:
    memory = node.sip.memory
    buffers = memory.blocks.buffers(cause.device)
    if not buffers:
        # A silent error waits where the next buffer will be.
        hole = None if by_page else memory.blocks.largest_hole(cause.device)
        return hole.address if hole else None

    def written(block: Block) -> range | None:
        return None if by_page else memory.contents.first_written(block.handle or 0)

    def runs_tasks(block: Block) -> bool:
        owner = memory.owner_of(block)
        return owner is not None and owner.kind in ("job", "context")

    block = max(buffers, key=lambda b: (bool(written(b)), runs_tasks(b), b.size))
    offsets = written(block) or range(block.requested or block.size)
    return block.address + offsets[int(len(offsets) * _draw(node, cause, "address"))]
