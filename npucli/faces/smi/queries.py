"""`npu-smi info -t TYPE -i CARD [-c CHIP]`: the answers that are keys and values."""

from collections.abc import Callable, Mapping

from npucli.faces.smi import links
from npucli.faces.smi.grammar import INTERNAL, Options, Refusal
from npucli.faces.smi.table import reading
from npucli.faces.view import VENDOR_ID, ChipView, View, percent, process_name
from npucli.server import Server
from npucli.text import plain
from npucli.units import MIB

Pairs = dict[str, object]
# The keys of `-t ecc` after the memory's kind, and the counter behind each.
ECC_COUNTERS = {
    "Single Bit Error Count": "single_bit_errors",
    "Double Bit Error Count": "double_bit_errors",
    "Single Bit Aggregate Total Err Cnt": "lifetime_single_bit_errors",
    "Double Bit Aggregate Total Err Cnt": "lifetime_double_bit_errors",
    "Single Bit Isolated Pages Count": "single_bit_retired_pages",
    "Double Bit Isolated Pages Count": "retired_pages",
}


def pairs(values: Mapping[str, object], width: int = 30) -> list[str]:
    return [f"\t{key.ljust(width)} : {plain(reading(value))}" for key, value in values.items()]


def card_head(chips: list[ChipView], width: int = 30) -> list[str]:
    return pairs({"NPU ID": chips[0].device.card, "Chip Count": len(chips)}, width)


def unsupported(kind: str) -> str:
    return f"This device does not support querying {kind}."


def answer(kind: str, server: Server, options: Options) -> list[str]:
    view, by_chip = options.view, options.chip_id is not None
    if kind not in SIMULATED:
        return [unsupported(kind)]
    if kind in links.QUERIES:
        return _link_counters(kind, server, options)
    card = view.select(options.card)
    if not card:
        raise options.error("-i", "Invalid card id.")
    mcu = pairs(_mcu(kind, card[0]))
    if options.is_mcu:
        return mcu or [unsupported(kind)]
    chips = options.chips
    if not chips:
        raise options.invalid_chip()
    if kind == "board":
        return pairs(_chip_board(chips[0]) if by_chip else _card_board(view, card))
    if kind == "health" and by_chip:
        return _health_detail(server, chips[0])
    if kind not in ("health", "proc-mem") and not all(chip.answers for chip in chips):
        raise Refusal(INTERNAL, f"Failed to query {kind}. ret is {INTERNAL}")
    width = 40 if kind == "ecc" else 30
    blocks = [
        _processes(chip) if kind == "proc-mem" else pairs(_BLOCKS[kind](view, chip), width)
        for chip in chips
    ]
    if not any(blocks) and (by_chip or not mcu):
        return [unsupported(kind)]
    if by_chip:
        return blocks[0]
    lines = card_head(card, width)
    for chip, block in zip(chips, blocks, strict=True):
        chip_id = pairs({"Chip ID": chip.device.chip}, width)
        if block:
            lines += ["", *(chip_id + block if kind == "common" else block + chip_id)]
    if mcu and kind == "common":
        lines += ["", *pairs({"Chip Name": "mcu"}), *mcu]
    elif mcu:
        lines += ["", *mcu, *pairs({"Chip Name": "MCU"})]
    return lines + [""] * (kind == "proc-mem")


def _link_counters(kind: str, server: Server, options: Options) -> list[str]:
    if kind == "hccs" and options.chip_id is None:
        raise options.missing("chip id")
    if not all(chip.answers for chip in options.chips):
        raise Refusal(INTERNAL, f"Failed to query {kind}. ret is {INTERNAL}")
    blocks = [pairs(links.QUERIES[kind](server, chip)) for chip in options.chips]
    if not any(blocks):
        return [unsupported(kind)]
    head = [] if kind == "hccs" else card_head(options.view.select(options.card))
    return head + [line for block in blocks for line in block]


def _card_board(view: View, chips: list[ChipView]) -> Pairs:
    chip, device, board = chips[0], chips[0].device, chips[0].model.board
    identity: Pairs = {
        "Product Name": board.product_name,
        "Model": None,
        "Manufacturer": "Huawei",
        "Serial Number": device.serial_number,
    }
    compatibility = {True: "OK", False: "NOK", None: None}[device.firmware_compatible]
    faulty = sum(not chip.answers for chip in chips)
    return {
        "NPU ID": device.card,
        **({} if chip.model.family == "910" else identity),
        "Software Version": view.driver_version,
        "Firmware Version": device.firmware_version,
        "Compatibility": compatibility,
        "Board ID": f"0x{board.board_id:02x}",
        "PCB ID": "A",
        "BOM ID": 1,
        "PCIe Bus Info": device.bus_id,
        "Slot ID": device.card if chip.has_hbm else None,
        "Class ID": None,
        "PCI Vendor ID": f"0x{VENDOR_ID:04X}",
        "PCI Device ID": f"0x{board.pci_device_id:04X}",
        "Subsystem Vendor ID": f"0x{chip.subsystem_ids[0]:04X}",
        "Subsystem Device ID": f"0x{chip.subsystem_ids[1]:04X}",
        "Chip Count": len(chips),
        **({} if chip.has_hbm else {"Chip Fault": faulty}),
    }


def _chip_board(chip: ChipView) -> Pairs:
    device = chip.device

    def die(kind: str) -> str:
        return " ".join(f"{word:08X}" for word in chip.die_id(kind))

    return {
        "NPU ID": device.card,
        **({"NPU Name": chip.npu_name} if chip.npu_name else {}),
        "Chip ID": device.chip,
        **({} if chip.npu_name else {"Chip Type": "Ascend"}),
        "Chip Name": chip.name,
        "Chip Version": "V1",
        "Board ID": f"0x{chip.board_id:02x}",
        "PCB ID": None,
        "BOM ID": 1,
        "VDie ID": die("vdie"),
        "NDie ID": die("ndie") if chip.model.family == "910" else None,
        "Chip Position ID": device.physical_id,
        "PCIe Bus Info": device.bus_id,
        "Firmware Version": device.firmware_version,
    }


def _usages(view: View, chip: ChipView) -> Pairs:
    load, family = chip.device.aicore_percent, chip.model.family
    is_split = chip.cube_percent is not None
    values: Pairs = {
        "DDR Capacity(MB)": chip.ddr_mb[1],
        "DDR Usage Rate(%)": percent(*chip.ddr_mb),
        "DDR Hugepages Total(page)": chip.hugepages[1],
        "DDR Hugepages Usage Rate(%)": percent(*chip.hugepages),
    }
    if chip.has_hbm:
        values["HBM Capacity(MB)"] = chip.memory_mb[1]
        values["HBM Usage Rate(%)"] = percent(*chip.memory_mb)
    values["Aicore Usage Rate(%)"] = load
    if is_split:
        values["Aivector Usage Rate(%)"] = chip.vector_percent
    values["Aicpu Usage Rate(%)"] = chip.aicpu_percent
    values["Ctrlcpu Usage Rate(%)"] = chip.control_cpu_percent
    if family == "310P":
        values["Vectorcore Usage Rate(%)"] = chip.vector_percent
    values["DDR Bandwidth Usage Rate(%)"] = 0 if chip.has_hbm else chip.bandwidth_percent
    if chip.has_hbm:
        values["HBM Bandwidth Usage Rate(%)"] = chip.bandwidth_percent
    if family == "310P":
        values |= {f"DVPP {u} Usage Rate(%)": 0 for u in ("VDEC", "VPC", "VENC", "JPEGE", "JPEGD")}
    if is_split and view.release >= (25, 5):
        values["NPU Utilization(%)"] = load
    if is_split and view.release >= (25, 5, 1):
        values["Aicube Usage Rate(%)"] = load
    return values


def _memory(view: View, chip: ChipView) -> Pairs:
    clock_mhz, ddr_mb = chip.model.memory.clock_mhz, chip.ddr_mb[1]
    values: Pairs = {}
    if chip.model.family == "310P":
        # What is fitted comes in steps of 24 GB.
        values["Total DDR Capacity(MB)"] = -(-ddr_mb // 24576) * 24576
    values["DDR Capacity(MB)"] = ddr_mb
    values["DDR Clock Speed(MHz)"] = clock_mhz if ddr_mb else 0
    if chip.has_hbm:
        values["HBM Capacity(MB)"] = chip.memory_mb[1]
        values["HBM Clock Speed(MHz)"] = clock_mhz
        values["HBM Temperature(C)"] = chip.device.temperature_c
        values["HBM Manufacturer ID"] = "0x57"
    return values


def _common(view: View, chip: ChipView) -> Pairs:
    device, cores = chip.device, chip.model.cores
    return {
        "Memory Usage Rate(%)": percent(*chip.ddr_mb),
        **({"HBM Usage Rate(%)": percent(*chip.memory_mb)} if chip.has_hbm else {}),
        "Aicore Usage Rate(%)": device.aicore_percent,
        "Aicore Freq(MHZ)": cores.clock_mhz,
        "Aicore curFreq(MHZ)": device.clock_mhz,
        **({"Aicore Count": cores.ai_cores - len(device.masked_cores)} if chip.has_hbm else {}),
        "Temperature(C)": device.temperature_c,
        **({} if chip.power_w is None else {"NPU Real-time Power(W)": chip.power_w}),
    }


def _power(view: View, chip: ChipView) -> Pairs:
    watts = chip.power_w if chip.has_mcu else chip.device.card_power_w
    return {} if watts is None else {"NPU Real-time Power(W)": watts}


def _ecc(view: View, chip: ChipView) -> Pairs:
    # A control CPU's DDR is listed beside the HBM, and has no faults here.
    values: Pairs = {f"DDR {key}": 0 for key in ECC_COUNTERS if chip.ddr_mb[1]}
    kind, ecc = chip.model.memory.kind, chip.device.ecc
    return values | {f"{kind} {key}": getattr(ecc, name) for key, name in ECC_COUNTERS.items()}


def _product(view: View, chip: ChipView) -> Pairs:
    product = chip.model.board.product_type
    return {"Product Type": product} if product else {}


def _mcu(kind: str, chip: ChipView) -> Pairs:
    """What the card's management controller adds to an answer."""
    board_c = chip.board_temperature_c
    watts = chip.device.card_power_w if chip.model.power.metered == "mcu" else None
    blocks: dict[str, Pairs] = {
        "health": {"Health": "OK"},
        "temp": {"LM75A_TE (C)": board_c, "LM75B_TE (C)": board_c},
        "common": {"Temperature(C)": board_c},
    }
    if watts is not None:
        blocks["common"]["NPU Real-time Power(W)"] = watts
        blocks["power"] = {"Power Dissipation(W)": watts}
    return blocks.get(kind, {}) if chip.has_mcu else {}


def _health_detail(server: Server, chip: ChipView) -> list[str]:
    log = server.on(chip.host.node).errors
    errors = log.query(chip.device.id, active_only=True).errors if chip.answers else []
    errors.sort(key=lambda error: (error.event_id is None, -error.severity_level))
    codes = " ".join(error.event_id[2:] for error in errors if error.event_id)
    lines = pairs({"Health Status": chip.device.health, "Error Code": codes or None})
    for error in errors:
        lines += [
            *pairs({"Error Information" if error is errors[0] else "": error.description}),
            "",
        ]
    return lines if errors else lines + pairs({"Error Information": None})


def _processes(chip: ChipView) -> list[str]:
    lines = [
        f"\tProcess id:{process.pid:<7} Process name:{process_name(process):<17}"
        f" Process memory(MB):{process.memory_bytes // MIB}"
        for process in chip.device.processes
    ]
    return lines or ["\tNo process in device."] * chip.slot.has_known_processes


_BLOCKS: dict[str, Callable[[View, ChipView], Pairs]] = {
    "usages": _usages,
    "memory": _memory,
    "common": _common,
    "temp": lambda view, chip: {"NPU Temperature (C)": chip.device.temperature_c},
    "power": _power,
    "health": lambda view, chip: {"Health": chip.device.health},
    "ecc": _ecc,
    "product": _product,
}
SIMULATED = (*_BLOCKS, *links.QUERIES, "board", "proc-mem")
