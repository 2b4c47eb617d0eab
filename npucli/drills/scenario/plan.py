"""From a drill's file and a seed to a plan: one server, its jobs and its faults, as plain data."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Annotated, TypeVar

from msgspec import Meta, Struct
from msgspec.structs import replace

from npucli.catalog import presets
from npucli.catalog.alerts import Rules, load_rules
from npucli.catalog.chips import load_chip
from npucli.catalog.faults import Fault
from npucli.catalog.servers import Definition
from npucli.catalog.shipped import KUBERNETES_DRILLS, locate, shipped_names
from npucli.catalog.toml import Document, KeyPath
from npucli.chance import draw
from npucli.drills.scenario.references import check_references
from npucli.drills.scenario.schema import FORMAT, Action, FaultEntry, Scenario, Step
from npucli.errors import NpuError
from npucli.sip.memory import reserved_size
from npucli.text import counted
from npucli.units import MINUTE, SECOND, format_size
from npucli.world import injection
from npucli.world.injection import Injection
from npucli.world.state import JobSpec

T = TypeVar("T")

# Notices that leave the health at OK, and need nothing done.
_NOISE = ("ecc-correctable", "CUBE_CORRECTABLE_ECC")
# `npu info` shows the server's seed. It is one of so few that it leads back to no drill's seed,
# and nothing that is hidden is placed by it.
_SHOWN_SEEDS = 16
_STEPS_PER_S = {"train": 2.0, "infer": 40.0}


class PlannedFault(Struct, frozen=True, kw_only=True):
    fault: Fault
    node: int = 0
    device: int
    # Its `after_us` counts from when the incident begins.
    how: Injection
    decoy: bool = False


class PlannedStep(Struct, frozen=True, kw_only=True):
    do: Action
    why: str
    device: int
    job: str
    core: int
    for_us: int
    unit: str = ""
    node: int = 0


class Plan(Struct, frozen=True, kw_only=True):
    """It names no file, so it can cross to a daemon."""

    scenario: Scenario
    # As the user gives it. With it, a trainee could play the solution first.
    seed: int
    definition: Definition
    jobs: tuple[JobSpec, ...]
    faults: Annotated[tuple[PlannedFault, ...], Meta(min_length=1)]
    solution: tuple[PlannedStep, ...]
    # How long the jobs have run when the incident begins.
    calm_us: int
    # By default, those of the host that stages it.
    rules: Rules | None = None
    # Whether its jobs are pods; and what others do there before the operator comes.
    in_kubernetes: bool = False
    before: tuple[PlannedStep, ...] = ()

    def fault_meant(self, number: int | None) -> PlannedFault:
        return _fault_meant(self.faults, number)

    def by_cause(self) -> dict[tuple[int, int], PlannedFault]:
        """The faults by their node and their number there, which they get as they are armed."""
        numbers: dict[int, Iterator[int]] = defaultdict(lambda: count(1))
        return {(fault.node, next(numbers[fault.node])): fault for fault in self.faults}


def _fault_meant(faults: Sequence[PlannedFault], number: int | None) -> PlannedFault:
    """The one that a file counts from 1, or by default the first real one."""
    return faults[number - 1] if number else next((f for f in faults if not f.decoy), faults[0])


def shuffled(items: Iterable[T], seed: int, *key: str | int) -> list[T]:
    listed = list(items)
    return [listed[n] for n in sorted(range(len(listed)), key=lambda n: draw(seed, *key, n))]


class Drill:
    """A drill's file, read and checked."""

    def __init__(self, document: Document) -> None:
        self._document = document
        document.check_format(FORMAT)
        self.scenario = document.decode(Scenario)
        changes, folder = self.scenario.alerts, os.path.dirname(document.origin)
        self._rules = load_rules(changes and os.path.join(folder, changes))
        check_references(document, self.scenario, self._rules)
        self._server = self._server_file()
        self._faults = []
        for index, entry in enumerate(self.scenario.fault):
            with self._at("fault", index, "kind"):
                self._faults.append(injection.find_fault(document.beside(entry.kind)))

    @classmethod
    def load(cls, name: str) -> "Drill":
        """A shipped drill by its name, or a user's by its path."""
        is_for_pods = name.strip().lower() in shipped_names(KUBERNETES_DRILLS)
        folder = KUBERNETES_DRILLS if is_for_pods else "drills"
        return cls(Document.open(locate(folder, name, "drill")))

    def plan(self, seed: int) -> Plan:
        with self._at("server"):
            definition = presets.define(self._server, int(draw(seed, "server") * (1 << 31)))
        if self.scenario.server.renumber_cards:
            definition = _renumbered(definition)
        jobs = self._place_jobs(definition)
        faults = self._place_faults(definition, jobs)
        extras = self.scenario.kubernetes
        return Plan(
            scenario=self.scenario,
            seed=seed,
            definition=replace(definition, seed=int(draw(seed, "shown") * _SHOWN_SEEDS)),
            jobs=tuple(jobs),
            faults=(*faults, *_noise(self.scenario.noise, definition, faults)),
            solution=tuple(_aim(step, jobs, faults) for step in self.scenario.solution),
            calm_us=20 * MINUTE + int(draw(seed, "calm") * 2400) * SECOND,
            rules=self._rules,
            in_kubernetes=extras is not None,
            before=tuple(_aim(step, jobs, faults) for step in extras.before) if extras else (),
        )

    @contextmanager
    def _at(self, *path: str | int) -> Iterator[None]:
        """Tell of a refusal as a mistake at this key."""
        try:
            yield
        except NpuError as error:
            raise self._document.error(path, error.message, error.hint) from None

    def _require(self, holds: object, path: KeyPath, problem: str, hint: str) -> None:
        if not holds:
            raise self._document.error(path, problem, hint)

    def _server_file(self) -> presets.ServerFile:
        site = self.scenario.server
        with self._at("server", "preset"):
            base = presets.load_preset(self._document.beside(site.preset))
        if site.chip is not None:
            with self._at("server", "chip"):
                load_chip(self._document.beside(site.chip))
        return replace(
            base,
            chip=base.chip if site.chip is None else self._document.beside(site.chip),
            devices=site.devices or (len(site.device) if site.device else base.devices),
            reset_group=site.reset_group or base.reset_group,
            driver_version=site.driver_version or base.driver_version,
            device=base.device if site.device is None else site.device,
        )

    def _place_jobs(self, definition: Definition) -> list[JobSpec]:
        slots, seed = definition.slots, definition.seed
        named = {device for entry in self.scenario.job for device in entry.devices or ()}
        # A turn of the ring, so that a job's ranks stay neighbours.
        turn = int(draw(seed, "turn") * len(slots))
        unused = [slot.id for slot in (*slots[turn:], *slots[:turn]) if slot.id not in named]
        room = [slot.memory_bytes - slot.system_memory_bytes for slot in slots]
        jobs = []
        for index, entry in enumerate(self.scenario.job):
            has = f"The server has devices 0 to {len(slots) - 1}."
            if entry.devices:
                devices = tuple(dict.fromkeys(entry.devices))
                exist = max(devices) < len(slots)
                self._require(exist, ("job", index, "devices"), "names no device", has)
            else:
                ranks = entry.ranks or 1
                problem = f"needs {counted(ranks, 'device')}, and {len(unused)} are left"
                self._require(ranks <= len(unused), ("job", index, "ranks"), problem, has)
                devices, unused = tuple(sorted(unused[:ranks])), unused[ranks:]
            for device in devices:
                size = reserved_size(entry.memory_bytes or slots[device].memory_bytes // 2)
                problem = f"device {device} has only {format_size(room[device])} left"
                path = ("job", index, "memory")
                self._require(size <= room[device], path, problem, "Ask for less.")
                room[device] -= size
            spec = JobSpec(
                name=entry.name,
                kind=entry.kind,
                devices=devices,
                memory_bytes=entry.memory_bytes,
                load_percent=entry.load_percent,
                steps_per_s=_STEPS_PER_S[entry.kind],
            )
            jobs.append(spec)
        return jobs

    def _place_faults(self, definition: Definition, jobs: list[JobSpec]) -> list[PlannedFault]:
        seed, entries = definition.seed, self.scenario.fault
        aimed = [_device_of(entry, jobs, seed) for entry in entries]
        everywhere = shuffled(range(len(definition.slots)), seed, "elsewhere")
        elsewhere = [device for device in everywhere if device not in aimed] or everywhere
        faults = []
        for index, (entry, fault) in enumerate(zip(entries, self._faults, strict=True)):
            device = aimed[index]
            if device is None:
                device = elsewhere[aimed[:index].count(None) % len(elsewhere)]
            has = f"The server has devices 0 to {len(everywhere) - 1}."
            self._require(device in everywhere, ("fault", index, "device"), "names no device", has)
            with self._at("fault", index, "variant" if entry.variant else "kind"):
                variant = injection.choose_variant(fault, entry.variant, definition.chip)
            jitter_s = int(draw(seed, "jitter", index) * entry.jitter_us / SECOND)
            core = int(draw(seed, "core", index) * definition.chip.cores.ai_cores)
            how = Injection(
                variant=variant.name,
                count=entry.count,
                after_us=entry.after_us + jitter_s * SECOND,
                for_us=entry.for_us,
                permanent=entry.permanent,
                core=core if variant.effects.bad_core else None,
            )
            with self._at("fault", index, "kind"):
                injection.check(definition, fault.name, variant, device, how)
            faults.append(PlannedFault(fault=fault, device=device, how=how, decoy=entry.decoy))
        return faults


def _device_of(entry: FaultEntry, jobs: list[JobSpec], seed: int) -> int | None:
    if entry.job is None:
        return entry.device
    devices = next(job.devices for job in jobs if job.name == entry.job)
    rank = int(draw(seed, "rank", entry.job) * len(devices)) + entry.rank_offset
    return devices[rank % len(devices)]


def _renumbered(definition: Definition) -> Definition:
    """As on real hosts, where the ids may start above 0 or skip an empty slot."""
    seed, slots = definition.seed, definition.slots
    gap_at = slots[int(draw(seed, "gap") * len(slots))].card
    shift = int(draw(seed, "shift") * 3)
    moved = [replace(s, card=s.card + shift * (s.card >= gap_at)) for s in slots]
    return replace(definition, slots=tuple(moved))


def _noise(most: int, definition: Definition, faults: list[PlannedFault]) -> Iterator[PlannedFault]:
    seed, taken = definition.seed, {fault.device for fault in faults}
    quiet = shuffled((slot.id for slot in definition.slots if slot.id not in taken), seed, "noise")
    for device in quiet[: int(draw(seed, "noises") * (most + 1))]:
        yield PlannedFault(
            fault=injection.find_fault(_NOISE[int(draw(seed, "notice", device) * len(_NOISE))]),
            device=device,
            how=Injection(
                count=1 + int(draw(seed, "notices", device) * 40),
                after_us=int(draw(seed, "noise-at", device) * 120) * SECOND,
            ),
            decoy=True,
        )


def _aim(step: Step, jobs: list[JobSpec], faults: list[PlannedFault]) -> PlannedStep:
    fault = _fault_meant(faults, step.fault)
    job = next((job for job in jobs if fault.device in job.devices), jobs[0])
    return PlannedStep(
        do=step.do,
        why=step.why,
        device=fault.device,
        job=step.job or job.name,
        core=fault.how.core or 0,
        for_us=step.for_us or 0,
        unit=step.unit or "",
        node=fault.node,
    )
