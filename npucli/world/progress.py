"""How a live job gets on. Its progress is a straight line between the events that change it."""

import math
from collections.abc import Collection
from itertools import islice

from npucli.catalog.runtime_codes import (
    FFTS_PLUS_TIMEOUT,
    LINK_ERROR,
    MEMORY_ALLOCATION,
    describe_acl,
)
from npucli.driver import defects
from npucli.driver.signals import Abort
from npucli.errors import OutOfMemory
from npucli.units import MIB, SECOND, format_duration
from npucli.world import fabric, handshake, jobs, mishaps
from npucli.world.events import JobError, JobNote, JobWarning
from npucli.world.state import Job, Placement
from npucli.world.step_time import step_rate
from npucli.world.world import World

# These figures are ours, but for the leak's size, which is from a public report.
_RETRY_US = 30 * SECOND
_LEAK_BYTES = 240 * MIB
LEAK_EVERY_US = 30 * SECOND
_CHECK_AFTER_US = 600 * SECOND


def update(world: World, job: Job, changed: Collection[int]) -> None:
    """Move a job on, looking only at the nodes that have `changed` and at those that are due."""
    now_us, by = world.now_us, None
    seen = [
        placement
        for placement in job.placements
        if placement.node in changed or (_due_us(placement) or now_us + 1) <= now_us
        if placement.process is not None
    ]
    if job.ready_us is not None and job.ready_us <= now_us:
        job.ready_us = None
    if is_starting := job.group == "new":
        _form_group(world, job)
    mishaps.await_storage(world, job, is_starting)
    uses_ports = job.spec.nodes > 1 and fabric.uses_ports(world, job.nodes)
    for placement in seen:
        process = jobs.process_of(world, placement)
        aborts, process.aborts = process.aborts, []
        for abort in aborts:
            _take_abort(world, job, placement, abort)
            by = by or abort.by
    if job.retry_us is not None and job.retry_us <= now_us:
        _retry(world, job)
    for placement in seen:
        _leak(world, job, placement)
        mishaps.strike(world, job, placement)
    for placement in seen:
        _measure(world, job, placement, uses_ports)
    if uses_ports:
        _share_uplinks(world, job)
    _check_results(world, job)
    if sum(len(placement.dead_ranks) for placement in job.placements) == job.rank_count:
        jobs.fail(world, job, f"ended by a device {by}" if by else "every rank has exited")
    else:
        _advance(world, job, seen)


def _due_us(placement: Placement) -> int | None:
    leak_us, mishap_us = placement.leak_us, placement.mishap_us
    return min(leak_us, mishap_us) if leak_us and mishap_us else leak_us or mishap_us


def _form_group(world: World, job: Job) -> None:
    job.group = "formed"
    if job.spec.nodes > 1:
        # The ranks that stayed agree with each other, so a few of them outvote the new ones.
        stayed = (p.node for p in job.placements if p.node not in job.joining and p.process)
        nodes = [*islice(stayed, len(job.joining) + 1), *job.joining] if job.joining else job.nodes
        for refusal in handshake.refusals(world, {n: job.devices_on(n) for n in nodes}):
            job.group, at = "refused", (refusal.node, refusal.device)
            jobs.log(world, job, JobError if refusal.is_error else JobNote, refusal.text, at)
            jobs.lose_rank(world, job.on(refusal.node), refusal.device)


def _log_error(
    world: World, job: Job, at: jobs.RankAt, code: int, what: str, **more: object
) -> None:
    job.error_code = code
    jobs.log(world, job, JobError, f"{what}: {describe_acl(code)}", at, code=code, **more)


def _take_abort(world: World, job: Job, placement: Placement, abort: Abort) -> None:
    if abort.device in placement.dead_ranks:
        return
    at, more = (placement.node, abort.device), jobs.interruption(job) if abort.by else {}
    _log_error(world, job, at, abort.acl_code, "stream synchronize failed", **more)
    if job.state == "hung" and not abort.by:
        return
    if abort.tasks == "retry" and job.spec.kind == "infer":
        job.retry_us = world.now_us + _RETRY_US
    elif abort.tasks == "hang":
        job.state, placement.has_hung = "hung", True
    else:
        jobs.lose_rank(world, placement, abort.device)


def _retry(world: World, job: Job) -> None:
    job.retry_us = None
    jobs.log(world, job, JobNote, "the failed request was sent again and succeeded")
    for node in map(world.touch, job.nodes):
        for device in job.devices_on(node.number):
            defects.apply_remedy(node.driver, device, "request")


def _leak(world: World, job: Job, placement: Placement) -> None:
    device, now_us = placement.leaks_on, world.now_us
    if device is None or placement.leak_us is None or placement.leak_us > now_us:
        return
    placement.leak_us = None if job.state == "hung" else now_us + LEAK_EVERY_US
    if job.state != "running" or device in placement.dead_ranks:
        return
    memory = world.touch(placement.node).sip.memory
    try:
        memory.allocate(
            device, _LEAK_BYTES, name=job.spec.name, owner=jobs.process_of(world, placement)
        )
    except OutOfMemory:
        what = "EL0004: failed to allocate memory"
        _log_error(world, job, (placement.node, device), MEMORY_ALLOCATION, what)
        jobs.lose_rank(world, placement, device)


def leak_ahead(world: World, job: Job, placement: Placement) -> None:
    """For a forecast in which nothing else happens: leak at once all that there is room for."""
    if placement.leaks_on is None or placement.leak_us is None or job.state != "running":
        return
    memory, process = world.node(placement.node).sip.memory, jobs.process_of(world, placement)
    while times := memory.largest_free_bytes(placement.leaks_on) // _LEAK_BYTES:
        memory.allocate(placement.leaks_on, times * _LEAK_BYTES, owner=process)
        placement.leak_us += times * LEAK_EVERY_US


def _measure(world: World, job: Job, placement: Placement, uses_ports: bool) -> None:
    driver, devices = world.node(placement.node).driver, job.devices_on(placement.node)
    placement.memory_bytes = sum(jobs.process_of(world, placement).holds.values())
    placement.speed = min(map(driver.speed, devices))
    if job.rank_count > 1:
        placement.link_rate = min(map(driver.inside_rate, devices))
    if uses_ports:
        placement.port_share = min(map(driver.port_goodput, devices))
    flawed = defects.flawed(driver, devices)
    placement.has_wrong_results = any(defects.corrupts(driver, device) for device in flawed)


def _share_uplinks(world: World, job: Job) -> None:
    shares = fabric.Uplinks(world).left_for_job(job)
    for placement in job.placements:
        share = shares.get(world.topology.place_of("leaf", placement.node), 1.0) if shares else 1.0
        if placement.uplink_share != share:
            placement.uplink_share = share
            world.touch(placement.node)


def _check_results(world: World, job: Job) -> None:
    """A monitored job repeats a step now and then. Only a check that will fail is simulated."""
    if not (job.has_wrong_results and world.is_monitored):
        job.check_us, job.failed_check = None, False
    elif job.check_us is None and not job.failed_check:
        job.check_us = world.now_us + _CHECK_AFTER_US
    elif job.check_us is not None and job.check_us <= world.now_us:
        job.check_us, job.failed_check = None, True
        jobs.log(world, job, JobWarning, "a step was run again, and gave other results")


def _advance(world: World, job: Job, seen: list[Placement]) -> None:
    spec, now_us, was_blocked = job.spec, world.now_us, job.stalled_us is not None
    if job.broken_us is not None:
        _await_nodes(world, job, seen)
        return
    is_blocked = job.state == "hung" or job.awaits_storage
    is_blocked = is_blocked or any(p.dead_ranks or p.is_cut_off for p in job.placements)
    # Ranks that wait for one that is stuck on its host, or for a new node, keep their chips busy.
    stays_busy = spec.recovery == "node"
    is_idle = is_blocked and not stays_busy and all(p.stuck_on is None for p in job.placements)
    if is_blocked:
        job.state = "hung" if job.state == "hung" else "stalled"
        job.stalled_us = now_us if job.stalled_us is None else job.stalled_us
        jobs.set_rate(world, job, 0.0)
    else:
        if job.stalled_us is not None:
            waited = format_duration(now_us - job.stalled_us)
            jobs.log(world, job, JobWarning, f"a collective took {waited}")
        job.state, job.stalled_us = "running", None
        jobs.set_rate(world, job, 0.0 if job.ready_us else step_rate(world, job))
    for placement in seen if stays_busy or is_blocked == was_blocked else job.placements:
        loads = {} if is_idle or placement.dead_ranks else _loads(job, placement.node)
        if (process := jobs.process_of(world, placement)).load != loads:
            process.load = loads
            world.touch(placement.node)

    timeout_us = finish_us = None
    if job.state == "stalled" and job.stalled_us is not None and not job.awaits_storage:
        timeout_us = job.stalled_us + spec.timeout_us
    if spec.steps and job.steps_per_s:
        finish_us = job.since_us + math.ceil((spec.steps - job.steps) / job.steps_per_s * 1e6)
    if timeout_us is not None and timeout_us <= now_us:
        _time_out(world, job)
    elif spec.steps and finish_us is not None and finish_us <= now_us:
        job.steps, job.steps_per_s = spec.steps, 0.0
        jobs.end(world, job, "finished", "all steps are done")
    else:
        times = [timeout_us, finish_us, job.retry_us, job.check_us, job.ready_us]
        times += [mishaps.storage_due_us(world, job), *map(_due_us, job.placements)]
        job.due_us = min((time_us for time_us in times if time_us is not None), default=None)


def _await_nodes(world: World, job: Job, seen: list[Placement]) -> None:
    """A job that has lost a node gives up any other that could not go on."""
    suspects = job.placements if job.broken_us == world.now_us else seen
    job.state, job.retry_us, job.due_us = "stalled", None, None
    for placement in [each for each in suspects if each.process and each.is_at_fault]:
        if job.is_live:
            jobs.evict(world, job, placement.node, "its ranks could not go on", "failed")


def _loads(job: Job, node: int) -> dict[int, float]:
    spec = job.spec
    own = {d: rank.load_percent / 100 for d, rank in zip(spec.devices, spec.ranks, strict=False)}
    return dict.fromkeys(job.devices_on(node), jobs.load_percent(spec) / 100) | own


def _time_out(world: World, job: Job) -> None:
    cut_off = (p for p in job.placements if p.is_cut_off)
    waiting = [
        (p.node, d) for p in cut_off for d in job.devices_on(p.node) if d not in p.dead_ranks
    ]
    uses_ports = fabric.uses_ports(world, job.nodes)
    for node, device in waiting:
        driver = world.node(node).driver
        if not driver.inside_rate(device) or (uses_ports and not driver.link(device).rate):
            _log_error(world, job, (node, device), LINK_ERROR, "EI0013: an RDMA transfer failed")
    waited = format_duration(job.spec.timeout_us)
    at_fault = [placement.node for placement in job.placements if placement.is_at_fault]
    if job.keeps_ranks and 0 < len(at_fault) < len(job.placements):
        for node in at_fault:
            jobs.evict(world, job, node, f"its ranks did not answer for {waited}", "failed")
        job.due_us = None
        return
    if is_formed := job.group == "formed":
        what = f"EI0002: all-reduce timed out after {waited} waiting for a remote rank"
        job.error_code = FFTS_PLUS_TIMEOUT
        jobs.log_survivors(world, job, f"{what}: {describe_acl(job.error_code)}", job.error_code)
    else:
        jobs.log_survivors(world, job, f"EI0006: Getting socket times out after {waited}")
    jobs.fail(world, job, "a collective timed out" if is_formed else "its ranks did not all meet")
