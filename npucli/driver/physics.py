"""How one board's hidden state moves on: its link, heat and supply, and the words they assert."""

from npucli.catalog.chips import Chip
from npucli.catalog.runtime_codes import DEV_SETUP_ERROR, DEVICE_MEM_ERROR
from npucli.catalog.servers import Definition
from npucli.chance import draw
from npucli.driver import heat
from npucli.driver.state import Board, LinkChange
from npucli.units import SECOND

PAGE_BYTES = 2 << 20
RETIRED_NOTICE_PAGES = 16
RETIRED_LIMIT_PAGES = 64

# These figures are ours.
_SUPPLY_HOLDS_US = 30 * SECOND
_HALTED_DRAW = 0.7
_DOWN_DRAW = 0.2
_LINK_HISTORY = 10
# A port whose MTU cannot hold RoCE's 4 KiB packets sends small ones, at about half of the rate.
_WHOLE_PACKET_BYTES, _SMALL_PACKET_GOODPUT = 4200, 0.5
# After this many drops a flapping link stays down, which bounds the events that it can make.
_MOST_FLAPS = 300


def _word(name: str) -> int:
    from npucli.catalog.events import word_of

    return word_of(name)


def cooling_of(definition: Definition, device: int, board: Board) -> heat.Cooling:
    thermal = definition.chip.thermal
    offset_c, factor = definition.slots[device].temperature_offset_c, 1.0
    for defect in board.defects:
        offset_c += defect.effects.inlet_rise_c
        factor = max(factor, defect.effects.heat_factor)
        if (idle_c := defect.effects.idle_settles_c) is not None:
            factor = max(factor, (idle_c - thermal.inlet_c) / (thermal.idle_c - thermal.inlet_c))
    return heat.Cooling(offset_c, factor)


def is_off_bus(board: Board) -> bool:
    return bool(board.defects) and any(defect.effects.off_bus for defect in board.defects)


def move_link(seed: int, board: Board, now_us: int, is_alone: bool) -> None:
    rate = 1.0
    for defect in board.defects:
        effects = defect.effects
        if effects.flap_up_us and defect.flap_due_us is not None and defect.flap_due_us <= now_us:
            defect.flaps += 1
            usual_us = effects.flap_down_us if defect.flaps % 2 else effects.flap_up_us
            lasts_us = int(usual_us * (0.5 + draw(seed, "flap", defect.number, defect.flaps)))
            defect.flap_due_us = now_us + lasts_us if defect.flaps < 2 * _MOST_FLAPS - 1 else None
        rate = min(rate, 0.0 if defect.flaps % 2 else effects.link_rate)
    link = board.link
    if link.is_shut or link.settings.get("fec") == "no":
        rate = 0.0
    if bool(rate) != bool(link.rate):
        link.changes = [*link.changes[1 - _LINK_HISTORY :], LinkChange(now_us, bool(rate))]
        link.times_up += bool(rate)
        link.times_down += not rate
    link.rate = rate
    if link.load or link.traffic.share:
        link.traffic = link.traffic.going_on(now_us, share=link.load * inside_rate(board, is_alone))
    if not (link.port_load or link.is_congested or board.defects) and link.port_traffic.is_still:
        return
    every = [defect.effects for defect in board.defects if rate]
    link.port_traffic = link.port_traffic.going_on(
        now_us,
        share=link.port_load * port_goodput(board),
        is_lossy=0 < rate < 1 or any(effects.dims_light for effects in every),
        sends_pauses=any(effects.sends_pauses for effects in every),
        hears_pauses=link.is_congested or any(effects.hears_pauses for effects in every),
    )


def inside_rate(board: Board, is_alone: bool) -> float:
    """Of their rating, what the chip's links to the others of its node carry.

    A lone server has nobody to reach through its ports, which there stand for all of its links.
    """
    rate = min(defect.effects.hccs_rate for defect in board.defects) if board.defects else 1.0
    return min(rate, board.link.rate) if is_alone else rate


def port_goodput(board: Board) -> float:
    """Of its rating, what the RoCE port gets through."""
    link = board.link
    share = link.rate * min((d.effects.port_goodput for d in board.defects), default=1.0)
    is_small = int(link.settings.get("mtu", _WHOLE_PACKET_BYTES)) < _WHOLE_PACKET_BYTES
    return share * _SMALL_PACKET_GOODPUT if is_small else share


def move_heat(chip: Chip, board: Board, cooling: heat.Cooling, now_us: int) -> None:
    now_c = board.heat.at(now_us)
    board.clock_share = heat.clock_share(chip, board.load, now_c, cooling, board.power_cap_w)
    if board.down or board.halted or is_off_bus(board):
        board.draw_w = chip.power.idle_w * (_HALTED_DRAW if board.halted else _DOWN_DRAW)
    else:
        board.draw_w = heat.power_w(chip, board.load, board.clock_share)
    target_c = heat.settles_at_c(chip, board.draw_w, cooling)
    lag_us = chip.thermal.lag_us * cooling.heat_factor
    if (target_c, lag_us) != (board.heat.target_c, board.heat.lag_us):
        board.heat = heat.Heat(now_us, now_c, target_c, lag_us)
    if board.heat.is_above(chip.thermal.shutdown_c, now_us):
        _latch(board, "THERMAL_SHUTDOWN")


def move_supply(chip: Chip, board: Board, now_us: int) -> None:
    limits = (d.effects.supply_limit for d in board.defects if d.effects.supply_limit is not None)
    if not board.defects or not any(board.draw_w > heat.power_w(chip, limit) for limit in limits):
        board.overloaded_since_us = None
    elif board.overloaded_since_us is None:
        board.overloaded_since_us = now_us
    elif now_us >= board.overloaded_since_us + _SUPPLY_HOLDS_US:
        board.overloaded_since_us = None
        _latch(board, "POWER_SHUTDOWN")


def _latch(board: Board, name: str) -> None:
    if not board.down and _word(name) not in board.latched:
        board.latched.append(_word(name))


def is_mismatched(board: Board, driver_version: str) -> bool:
    return board.firmware is not None and not board.firmware.accepts(driver_version)


def status_words(chip: Chip, board: Board, driver_version: str, now_us: int) -> list[int]:
    """The words that the board's condition calls for."""
    if board.down:
        return []
    memory, retired = chip.memory.kind, len(board.ecc.retired_pages)
    conditions = {
        f"{memory}_OVER_TEMPERATURE": board.heat.is_above(chip.thermal.memory_alarm_c, now_us),
        "CHIP_OVER_TEMPERATURE": board.heat.is_above(chip.thermal.alarm_c, now_us),
        "HBM_16_PAGES_RETIRED": memory == "HBM" and retired >= RETIRED_NOTICE_PAGES,
        f"{memory}_64_PAGES_RETIRED": retired >= RETIRED_LIMIT_PAGES,
        "LINK_DOWN": not board.link.rate,
        "FIRMWARE_LOAD_FAILED": board.load_failed,
        "FIRMWARE_MISMATCH": is_mismatched(board, driver_version),
    }
    words = [word for defect in board.defects for word in defect.words]
    words += [_word(name) for name, holds in conditions.items() if holds]
    return list(dict.fromkeys(words + board.latched))


def task_error(board: Board, driver_version: str) -> int | None:
    for defect in board.defects:
        if defect.effects.tasks == "fail":
            return defect.effects.acl_code
    if len(board.ecc.retired_pages) >= RETIRED_LIMIT_PAGES:
        return DEVICE_MEM_ERROR
    return DEV_SETUP_ERROR if is_mismatched(board, driver_version) else None


def next_due(chip: Chip, board: Board, now_us: int) -> int | None:
    thermal = chip.thermal
    limits = (thermal.throttle_c, thermal.memory_alarm_c, thermal.alarm_c, thermal.shutdown_c)
    crossing_us = board.heat.crossing(limits, now_us)
    if not board.defects:
        return crossing_us
    times = [crossing_us, *(defect.flap_due_us for defect in board.defects)]
    if board.overloaded_since_us is not None:
        times.append(board.overloaded_since_us + _SUPPLY_HOLDS_US)
    return min((time_us for time_us in times if time_us is not None), default=None)
