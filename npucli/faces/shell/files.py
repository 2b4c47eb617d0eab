"""The files of a node that follow from its state, at their real paths."""

import os
import stat
from collections.abc import Sequence

from msgspec import Struct

from npucli.faces.shell.addresses import node_address
from npucli.faces.view import VENDOR_ID, ChipView, View
from npucli.server.operations.devices import DeviceInfo
from npucli.server.operations.system import SystemStatus
from npucli.units import SECOND

SHARED_DEVICES = ("/dev/davinci_manager", "/dev/devmm_svm", "/dev/hisi_hdc")
PCI_DRIVER = "devdrv_device_driver"
ACCELERATOR_CLASS = 0x1200
# Each one's id and home.
USERS = {"root": (0, "/root"), "HwHiAiUser": (1000, "/home/HwHiAiUser"), "nobody": (65534, "/")}
_CORES_PER_NUMA_NODE = 24
# That of a pseudo-terminal, which each of our device files is.
_DEVICE_MAJOR = 136
_MAJORS = ("Character devices:", "  1 mem", "  5 /dev/tty", " 10 misc")
# The node's memory, and the share in use with and without a service that has swollen (ours).
_MEMORY_KIB, _MEMORY_USE, _SWOLLEN_USE = 1536 << 20, 0.12, 0.995
_UNUSED_MEMORY = ("Buffers", "SwapCached", "SwapTotal", "SwapFree", "Shmem", "Slab", "SReclaimable")


class File(Struct, frozen=True):
    text: str = ""
    mode: int = stat.S_IFREG | 0o644


def link(target: str) -> File:
    return File(target, stat.S_IFLNK)


def lines(*texts: str) -> File:
    return File("".join(f"{text}\n" for text in texts))


def device_file(device: DeviceInfo) -> str:
    return f"/dev/davinci{device.physical_id}"


def device_files(view: View) -> dict[str, File]:
    if not view.has_driver:
        return {"/proc/devices": lines(*_MAJORS)}
    slices = (f"/dev/vdavinci{each.id}" for chip in view.chips for each in chip.access.slices)
    paths = [*(device_file(chip.device) for chip in view.chips), *SHARED_DEVICES, *slices]
    listed = {"/proc/devices": lines(*_MAJORS, f"{_DEVICE_MAJOR} devdrv-cdev")}
    return listed | dict.fromkeys(paths, File(mode=stat.S_IFCHR | 0o660))


def uptime_file(up_us: int) -> File:
    """Scripts compare it with the stamps in dmesg. The second figure is the idle time."""
    return lines(f"{up_us / SECOND:.2f} {up_us / SECOND:.2f}")


def memory_kib(status: SystemStatus) -> dict[str, int]:
    """By the names in /proc/meminfo."""
    used = int(_MEMORY_KIB * (_SWOLLEN_USE if status.swollen else _MEMORY_USE))
    left = _MEMORY_KIB - used
    sizes = {"MemTotal": _MEMORY_KIB, "MemFree": left // 2, "MemAvailable": left}
    sizes |= {"Cached": left - left // 2, "Active": used, "Inactive": left - left // 2}
    return sizes | dict.fromkeys(_UNUSED_MEMORY, 0)


def kernel_files(status: SystemStatus) -> dict[str, File]:
    """They agree with `free`, `uname` and `uptime`. The host's own would hide the node's faults."""
    memory = (f"{name + ':':15}{kib:9} kB" for name, kib in memory_kib(status).items())
    return {
        "/proc/meminfo": lines(*memory),
        "/proc/loadavg": lines("0.00 0.00 0.00 1/1 1"),
        "/proc/version": lines(f"Linux version {status.kernel} (simulated) #1 SMP"),
        "/proc/sys/kernel/osrelease": lines(status.kernel),
    }


def on_bus(view: View) -> dict[str, ChipView]:
    """By address, in the bus's order. Where a card's chips share one, it is the first's."""
    present = [chip for chip in view.all_chips if chip.device.state != "lost"]
    found = {chip.device.bus_id.lower(): chip for chip in present[::-1] if chip.device.bus_id}
    return dict(sorted(found.items()))


def numa_node(chip: ChipView) -> int:
    first = chip.slot.cpu_affinity.partition("-")[0]
    return int(first) // _CORES_PER_NUMA_NODE if first.isdecimal() else -1


def pci_files(view: View) -> dict[str, File]:
    """Nothing here can be written: removing a card, or a rescan, is not simulated."""
    bus, folder = "/sys/bus/pci", File(mode=stat.S_IFDIR | 0o555)
    driver = f"{bus}/drivers/{PCI_DRIVER}"
    files = dict.fromkeys(("/sys", "/sys/bus", bus, f"{bus}/devices", driver), folder)
    values = {f"{bus}/rescan": "", f"{driver}/bind": "", f"{driver}/unbind": ""}
    for address, chip in on_bus(view).items():
        files[entry := f"{bus}/devices/{address}"] = folder
        own = {
            "class": f"0x{ACCELERATOR_CLASS:04x}00",
            "vendor": f"0x{VENDOR_ID:04x}",
            "device": f"0x{chip.model.board.pci_device_id:04x}",
            "subsystem_vendor": f"0x{chip.subsystem_ids[0]:04x}",
            "subsystem_device": f"0x{chip.subsystem_ids[1]:04x}",
            "revision": "0x20",
            "numa_node": numa_node(chip),
            "local_cpulist": chip.slot.cpu_affinity,
            "current_link_speed": "16.0 GT/s PCIe",
            "current_link_width": chip.access.pcie_lanes,
            "max_link_width": 16,
            "dev_id": chip.device.physical_id,
        }
        values |= {f"{entry}/{name}": f"{value}\n" for name, value in own.items()}
        if view.has_driver:
            files[f"{driver}/{address}"] = link(f"../../devices/{address}")
            files[f"{entry}/driver"] = link(f"../../drivers/{PCI_DRIVER}")
    return files | {path: File(text, stat.S_IFREG | 0o444) for path, text in values.items()}


def system_files(node: str, nodes: Sequence[str]) -> dict[str, File]:
    """`nodes` are all of the world's, in order."""
    hosts = (f"{node_address(number)} {name}" for number, name in enumerate(nodes))
    shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
    return {
        "/etc/hostname": lines(node),
        # The sandbox has only a loopback, and torchrun connects to the host by its name.
        "/etc/hosts": lines(f"127.0.0.1 localhost {node}", "::1 localhost", *hosts),
        "/etc/nsswitch.conf": lines("passwd: files", "group: files", "hosts: files dns"),
        "/etc/passwd": lines(
            *(f"{name}:x:{uid}:{uid}::{home}:{shell}" for name, (uid, home) in USERS.items())
        ),
        "/etc/group": lines("root:x:0:", "HwHiAiUser:x:1000:root", "nobody:x:65534:"),
        "/etc/os-release": lines(
            'NAME="openEuler"',
            'VERSION="22.03 (LTS-SP1)"',
            'ID="openEuler"',
            'VERSION_ID="22.03"',
            'PRETTY_NAME="openEuler 22.03 (LTS-SP1), simulated"',
        ),
        "/etc/bash.bashrc": lines(r"PS1='[\u@\h \W]\$ '"),
        "/etc/mtab": link("../proc/self/mounts"),
    }
