"""`lspci`. A card that has dropped off the bus is not listed."""

from npucli.catalog.effects import PCIE_LANES
from npucli.faces.arguments import Arguments
from npucli.faces.console import not_simulated
from npucli.faces.shell.call import Call
from npucli.faces.shell.files import ACCELERATOR_CLASS, PCI_DRIVER, numa_node, on_bus
from npucli.faces.shell.programs.modules import MODULES
from npucli.faces.view import VENDOR_ID, ChipView, View

_VENDOR = "Huawei Technologies Co., Ltd."
# What else is on the bus of a Kunpeng server: its address, class, device and revision.
_OTHERS = (
    ("0000:00:00.0", "PCI bridge", 0x0604, "HiSilicon PCIe Root Port with Gen4", 0xA120, 0x21),
    (
        "0000:bd:00.0",
        "Ethernet controller",
        0x0200,
        "HNS GE/10GE/25GE RDMA Controller",
        0xA222,
        0x21,
    ),
)


def lspci(call: Call) -> int:
    given = Arguments(call.arguments, "-d=", "-s=", "-n", "-D", "-v", "-k", "-m")
    view = View(call.server)
    chips, device_id = on_bus(view), view.definition.chip.board.pci_device_id
    cards = [(a, "Processing accelerators", ACCELERATOR_CLASS, "", device_id, 0x20) for a in chips]
    numbers, depth = len(given.all("-n")), len(given.all("-v"))
    for address, kind, class_id, name, device, revision in sorted([*_OTHERS, *cards]):
        ids = f"{VENDOR_ID:04x}", f"{device:04x}", f"{class_id:04x}"
        wanted = zip(given.get("-d").lower().replace("0x", "").split(":"), ids, strict=False)
        if given.get("-s").lower() not in address or any(w.zfill(4) != i for w, i in wanted if w):
            continue
        slot = address[0 if "-D" in given else 5 :]
        if "-m" in given:
            if depth or numbers > 1:
                raise not_simulated("-m with -v or -nn")
            card = chips.get(address)
            subsystem = [f"{each:04x}" for each in card.subsystem_ids] if card else ["", ""]
            cells = [ids[2], *ids[:2], *subsystem]
            if not numbers:
                cells = [kind, _VENDOR, name or f"Device {ids[1]}"]
                cells += [_VENDOR, f"Device {subsystem[1]}"] if card else subsystem
            quoted = [f'"{cell}"' for cell in cells]
            call.print(" ".join([slot, *quoted[:3], f"-r{revision:x}", *quoted[3:]]))
            continue
        texts = (
            f"{kind}: {_VENDOR} {name or f'Device {ids[1]}'}",
            f"{ids[2]}: {ids[0]}:{ids[1]}",
            f"{kind} [{ids[2]}]: {_VENDOR} {name or 'Device'} [{ids[0]}:{ids[1]}]",
        )
        call.print(f"{slot} {texts[min(numbers, 2)]} (rev {revision:x})")
        if address in chips and (depth or "-k" in given):
            call.print(*(f"\t{line}" for line in _details(chips[address], view, depth)))
        call.print(*[""] * bool(depth))
    return 0


def _details(chip: ChipView, view: View, depth: int) -> list[str]:
    rated = "32GT/s" if chip.model.links.pcie_gb_s > 32 else "16GT/s"
    lanes = chip.access.pcie_lanes
    width = f"Width x{lanes} ({'ok' if lanes == PCIE_LANES else 'downgraded'})"
    link = [
        "Capabilities: [40] Express (v2) Endpoint, MSI 00",
        f"\tLnkCap:\tPort #0, Speed {rated}, Width x16, ASPM not supported",
        f"\tLnkSta:\tSpeed 16GT/s ({'ok' if rated == '16GT/s' else 'downgraded'}), {width}",
    ]
    return [
        f"Subsystem: {_VENDOR} Device {chip.subsystem_ids[1]:04x}",
        *[f"NUMA node: {numa_node(chip)}"] * (depth > 0),
        *link * (depth > 1),
        *[f"Kernel driver in use: {PCI_DRIVER}"] * view.has_driver,
        f"Kernel modules: {', '.join(MODULES)}",
    ]
