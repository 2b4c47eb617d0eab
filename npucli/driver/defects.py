"""The make-believe side of the driver: breaking hardware and mending it. sip never calls this."""

from collections.abc import Sequence

from msgspec.structs import replace

from npucli.catalog.effects import INCLUDES, Remedy
from npucli.catalog.firmware import Image
from npucli.driver import physics
from npucli.driver.device import Driver, new_serial_number
from npucli.driver.signals import Abort, BadPage, Status
from npucli.driver.state import Board, Defect, Ecc


def plant(driver: Driver, device: int, defect: Defect, now_us: int) -> None:
    board = driver.touch(device)
    effects, count = defect.effects, defect.count or 1
    if effects.memory and not board.ecc.enabled:
        # Without ECC nothing corrects the error or reports it.
        effects = defect.effects = replace(effects, memory="silent", tasks="run", raises=())
        defect.words, defect.cured_by = (), "reset"
    if effects.flap_up_us:
        defect.flap_due_us = now_us
    board.defects.append(defect)
    if board.down:
        return
    for word in defect.words:
        driver.signals.append(Status(device, word, "raised", count))
        if word not in board.asserted:
            board.asserted.append(word)
    if effects.memory == "single-bit":
        board.ecc.single_bit += count
        board.ecc.lifetime_single_bit += count
    elif effects.memory == "double-bit":
        board.ecc.double_bit += count
        board.ecc.lifetime_double_bit += count
        for address in defect.addresses:
            driver.signals.append(Abort(device, effects.acl_code, effects.tasks, address))
            driver.signals.append(BadPage(device, address))
    elif effects.tasks in ("retry", "die", "hang"):
        driver.signals.append(Abort(device, effects.acl_code, effects.tasks))


def has(driver: Driver, device: int, number: int) -> bool:
    return number in [defect.number for defect in driver.hardware.boards[device].defects]


def flawed(driver: Driver, devices: Sequence[int]) -> list[int]:
    """Those that have any defect, which most do not."""
    return [device for device in devices if driver.hardware.boards[device].defects]


def corrupts(driver: Driver, device: int) -> bool:
    """Whether work on the device comes out wrong, with nothing to say so."""
    board = driver.hardware.boards[device]
    return any(
        defect.effects.memory == "silent" or not {*defect.cores} <= {*board.masked_cores}
        for defect in board.defects
    )


def makes_nan(driver: Driver, device: int) -> bool:
    return any(defect.effects.makes_nan for defect in driver.hardware.boards[device].defects)


def remove(driver: Driver, device: int, number: int) -> None:
    board = driver.touch(device)
    board.defects = [defect for defect in board.defects if defect.number != number]


def apply_remedy(driver: Driver, device: int, remedy: Remedy) -> None:
    """End the defects that a remedy cures, and no others."""
    board = driver.hardware.boards[device]
    cures = (remedy, *INCLUDES.get(remedy, ()))
    kept = [
        defect
        for defect in board.defects
        if defect.cured_by not in cures or (remedy == "restart" and _page_in_use(board, defect))
    ]
    if len(kept) != len(board.defects):
        driver.touch(device).defects = kept


def _page_in_use(board: Board, defect: Defect) -> bool:
    retired = board.ecc.retired_pages
    return len(retired) < physics.RETIRED_LIMIT_PAGES and not {*defect.addresses} <= {*retired}


def flash(driver: Driver, device: int, images: Sequence[Image]) -> None:
    """Put images in place as a factory does, with no load."""
    board = driver.touch(device)
    board.firmware = next((image for image in images if image.kind == "main"), None)
    board.microcode = [image for image in images if image.kind == "microcode"]


def replace_card(driver: Driver, device: int, images: Sequence[Image]) -> None:
    """Fit a new card. The fans, the cables and the supply are the server's, and stay."""
    apply_remedy(driver, device, "card")
    board = driver.touch(device)
    board.replacements += 1
    board.serial_number = new_serial_number(
        driver.definition, driver.node, device, board.replacements
    )
    board.ecc, board.masked_cores, board.power_cap_w = Ecc(), (), None
    board.previous_firmware = board.staged_firmware = None
    flash(driver, device, images)


def set_ecc_record(driver: Driver, device: int, ecc: Ecc) -> None:
    """Give a card the counts of a past that it has not lived through here."""
    driver.touch(device).ecc = replace(ecc, retired_pages=[])


def replacements(driver: Driver, device: int) -> int:
    return driver.hardware.boards[device].replacements


def swap_firmware(driver: Driver, device: int, image: Image | None) -> None:
    """Change the main firmware behind sip's back."""
    board = driver.touch(device)
    board.previous_firmware, board.firmware = board.firmware, image


def settle_heat(driver: Driver, now_us: int) -> None:
    """Put every chip at the temperature that it is heading for, as after a long time."""
    for device, board in enumerate(driver.hardware.boards):
        settled_c = min(board.heat.target_c, driver.chip.thermal.throttle_c)
        driver.touch(device).heat = replace(board.heat, start_us=now_us, start_c=settled_c)
