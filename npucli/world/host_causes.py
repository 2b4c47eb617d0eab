"""Causes that lie in the host's software: the hardware is fine, and the symptoms are real state."""

from abc import ABC, abstractmethod
from contextlib import suppress

from msgspec.structs import replace

from npucli.catalog.faults import HostCause
from npucli.driver import defects
from npucli.driver.physics import PAGE_BYTES
from npucli.errors import NpuError
from npucli.node.node import Node
from npucli.world import jobs, registry
from npucli.world.events import JobError
from npucli.world.progress import LEAK_EVERY_US
from npucli.world.state import Cause, Job, JobSpec
from npucli.world.world import World

# In the public report, a dead process held 38,708 of 65,536 MB.
_ZOMBIE_SHARE = 0.6
_FRAGMENTS = 16


class Behaviour(ABC):
    @abstractmethod
    def begin(self, world: World, node: Node, cause: Cause) -> None: ...

    def is_present(self, world: World, node: Node, cause: Cause) -> bool:
        return node.sip.processes.get(cause.process) is not None

    def undo(self, world: World, node: Node, cause: Cause) -> None:
        if process := node.sip.processes.get(cause.process):
            node.sip.processes.end(process)


def _job_on(world: World, node: Node, device: int) -> Job | None:
    running = (job for job in registry.live_jobs(world, node) if job.state == "running")
    return next((job for job in running if device in job.devices_on(node.number)), None)


def job_for(world: World, node: Node, device: int) -> Job | None:
    """The device's job, or on an idle device a new one, if it can run any."""
    if job := _job_on(world, node, device):
        return job
    size = max(1, node.sip.memory.largest_free_bytes(device) // 4)
    name = f"worker-{registry.workload(world).last_job + 1}"
    with suppress(NpuError):
        spec = JobSpec(name=name, kind="infer", devices=(device,), memory_bytes=size)
        return jobs.start(world, spec, [node.number])
    return None


class Crash(Behaviour):
    def begin(self, world: World, node: Node, cause: Cause) -> None:
        if job := job_for(world, node, cause.device):
            cause.job = job.number
            at = node.number, cause.device
            jobs.log(world, job, JobError, "RuntimeError in the job's own code", at)
            jobs.fail(world, job, "its process crashed")

    def is_present(self, world: World, node: Node, cause: Cause) -> bool:
        return cause.job in registry.roster(node).ended


class Fragmenter(Behaviour):
    def begin(self, world: World, node: Node, cause: Cause) -> None:
        memory, device = node.sip.memory, cause.device
        if job := _job_on(world, node, device):
            jobs.fail(world, job, "its process exited")
        cache = node.sip.processes.add("owner", "stale-cache")
        cause.process = cache.number
        gap_bytes = memory.largest_free_bytes(device) // _FRAGMENTS - 2 * PAGE_BYTES
        gaps = []
        for _ in range(_FRAGMENTS - 1 if gap_bytes > 2 * PAGE_BYTES else 0):
            gaps.append(memory.allocate(device, gap_bytes))
            memory.allocate(device, PAGE_BYTES, name=cache.name, owner=cache)
        for gap in gaps:
            memory.free(gap)


class Leak(Behaviour):
    def begin(self, world: World, node: Node, cause: Cause) -> None:
        if job := job_for(world, node, cause.device):
            here = job.on(node.number)
            here.leaks_on, here.leak_us = cause.device, node.now_us + LEAK_EVERY_US
            cause.process = here.process

    def undo(self, world: World, node: Node, cause: Cause) -> None:
        if job := registry.job_behind(world, node, cause.process or 0):
            job.on(node.number).leaks_on = job.on(node.number).leak_us = None


class Zombie(Behaviour):
    def begin(self, world: World, node: Node, cause: Cause) -> None:
        sip, device, job = node.sip, cause.device, _job_on(world, node, cause.device)
        dead = sip.processes.add("dead", job.spec.name if job else "python")
        cause.process = dead.number
        if job and (live := sip.processes.get(job.on(node.number).process)):
            for block in sip.memory.blocks.of_owner(live.number):
                if block.device == device:
                    sip.memory.blocks.put(replace(block, owner=dead.number))
            dead.holds[device] = live.holds.pop(device)
            jobs.log(world, job, JobError, "segmentation fault", (node.number, device))
            jobs.fail(world, job, "its process crashed")
        elif (size := int(sip.memory.largest_free_bytes(device) * _ZOMBIE_SHARE)) > 2 * PAGE_BYTES:
            sip.memory.allocate(device, size, name=dead.name, owner=dead)


class Holder(Behaviour):
    def begin(self, world: World, node: Node, cause: Cause) -> None:
        holder = node.sip.processes.add("holder", "other-container")
        holder.holds[cause.device] = 0
        cause.process = holder.number


class Toolkit(Behaviour):
    def begin(self, world: World, node: Node, cause: Cause) -> None:
        from npucli.catalog.versions import load_software

        state = node.sip.state
        cause.old_toolkit = state.toolkit
        unfit = [kit for kit in load_software().toolkits if not kit.accepts(node.driver.version)]
        state.toolkit = unfit[-1] if unfit else state.toolkit

    def is_present(self, world: World, node: Node, cause: Cause) -> bool:
        return not node.sip.state.toolkit.accepts(node.driver.version)

    def undo(self, world: World, node: Node, cause: Cause) -> None:
        if cause.old_toolkit and self.is_present(world, node, cause):
            node.sip.state.toolkit = cause.old_toolkit


class Firmware(Behaviour):
    def begin(self, world: World, node: Node, cause: Cause) -> None:
        from npucli.catalog.images import shipped_images

        # A second swap would push the good image out of the flash, and rollback with it.
        if self.is_present(world, node, cause):
            return
        cause.old_firmware = node.driver.firmware(cause.device)
        mains = [image for image in shipped_images().values() if image.kind == "main"]
        unfit = [image for image in mains if not image.accepts(node.driver.version)]
        if unfit and cause.old_firmware:
            defects.swap_firmware(node.driver, cause.device, unfit[-1])

    def is_present(self, world: World, node: Node, cause: Cause) -> bool:
        image = node.driver.firmware(cause.device)
        return image is not None and not image.accepts(node.driver.version)

    def undo(self, world: World, node: Node, cause: Cause) -> None:
        if cause.old_firmware and self.is_present(world, node, cause):
            defects.swap_firmware(node.driver, cause.device, cause.old_firmware)


HOST_CAUSES: dict[HostCause, Behaviour] = {
    "crash": Crash(),
    "leak": Leak(),
    "fragment": Fragmenter(),
    "zombie": Zombie(),
    "holder": Holder(),
    "toolkit": Toolkit(),
    "firmware": Firmware(),
}
