"""A node's operating system: its services, and when it started."""

from typing import Literal

from msgspec import Struct

# The units of a node in a MindCluster, and what systemd calls each.
SERVICES = {
    "chronyd": "NTP client/server",
    "containerd": "containerd container runtime",
    "crond": "Command Scheduler",
    "device-plugin": "Ascend device plugin",
    "docker": "Docker Application Container Engine",
    "kubelet": "kubelet: The Kubernetes Node Agent",
    "noded": "Ascend node daemon",
    "npu-exporter": "Ascend NPU exporter",
    "rsyslog": "System Logging Service",
    "sshd": "OpenSSH server daemon",
}
# Without one of these, the scheduler cannot start a job on the node.
FOR_JOBS = ("containerd", "device-plugin", "kubelet")
KERNEL = "5.10.0-136.12.0.86.oe2203sp1"
NEWER_KERNEL = "5.10.0-136.108.0.188.oe2203sp1"


class System(Struct, kw_only=True, omit_defaults=True):
    # When its kernel last started. None is a node that has run since before the world was made.
    booted_us: int | None = None
    stopped: list[str] = []
    # These do not start at a boot.
    disabled: list[str] = []
    # By unit, when it last started or stopped, if that was since the boot.
    changed_us: dict[str, int] = {}
    # Names this node's disk, and so the folder with what was written in `npu shell`.
    disk: str | None = None
    kernel: str = KERNEL
    # Whether the driver's modules were built for that kernel.
    has_driver: bool = True
    # A service that has taken nearly all of the memory.
    swollen: str | None = None
    disk_lacks: Literal["space", "inodes"] | None = None
    # By device, the address that jobs are started with, where it is not the planned one.
    rank_table: dict[int, str] = {}

    def boot(self, now_us: int) -> None:
        self.booted_us, self.stopped, self.changed_us = now_us, list(self.disabled), {}
        self.swollen = None

    @property
    def missing_for_jobs(self) -> str | None:
        return next((unit for unit in self.stopped if unit in FOR_JOBS), None)
