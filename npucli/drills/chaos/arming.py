"""Handing a run's faults to the world a few at a time, and learning when each ended."""

from collections.abc import Sequence

from npucli.drills.chaos.fault_mix import Strike
from npucli.drills.chaos.report import FaultTold
from npucli.node.node import Node
from npucli.units import DAY, SECOND, format_time
from npucli.world import injection, registry
from npucli.world.events import CauseEvent, Cured, Passed
from npucli.world.injection import MAX_CAUSES, Injection
from npucli.world.simulation import Simulation


class Arming:
    def __init__(self, strikes: Sequence[Strike], start_us: int, *, is_tended: bool) -> None:
        self.strikes, self._start_us, self._is_tended = strikes, start_us, is_tended
        # For each that has been armed, its node and its cause's number there.
        self._causes: list[tuple[int, int]] = []
        self._ended_us: dict[tuple[int, int], int] = {}
        self._read_to = 0

    def arm(self, world: Simulation, until_us: int) -> int:
        """Arm those up to a time, as far as their nodes have room, and say up to when that is."""
        self._read_ends(world)
        while len(self._causes) < len(self.strikes):
            strike = self.strikes[len(self._causes)]
            time_us, node = self._start_us + strike.time_us, world.node(strike.node)
            index = registry.cause_index(node)
            is_full = len(index.devices) >= MAX_CAUSES
            is_ahead = time_us > world.now_us + 1
            if time_us > until_us or (is_ahead and (is_full or not self._is_tended)):
                until_us = min(until_us, time_us - 1)
                break
            if (twin := self._twin(node, strike)) or is_full:
                # It finds nothing left to break.
                self._causes.append((node.number, twin))
                continue
            for_us = None if strike.end_us is None else max(SECOND, strike.end_us - strike.time_us)
            after_us = max(1, time_us - world.now_us)
            how = Injection(
                variant=strike.variant, after_us=after_us, for_us=for_us, permanent=strike.permanent
            )
            cause = injection.arm(world, node, strike.fault, strike.device, how)
            self._causes.append((node.number, cause.number))
        return until_us

    def _twin(self, node: Node, strike: Strike) -> int:
        """Where nobody mends anything, the cause that already does what a new fault would."""
        if self._is_tended or strike.end_us is not None:
            return 0
        variant = injection.choose_variant(strike.fault, strike.variant, node.definition.chip)
        wanted = strike.device, strike.fault.name, variant.name, strike.permanent, None, None
        for old in registry.struck_causes(node):
            own = old.device, old.kind, old.variant.name, old.permanent
            if (*own, old.variant.host, old.ends_us) == wanted:
                return old.number
        return 0

    def _read_ends(self, world: Simulation) -> None:
        """As the run goes, since the journal keeps only its latest entries."""
        for entry in world.journal.entries(["cause"], after_number=self._read_to):
            if entry.is_a(Cured, Passed):
                self._ended_us[entry.node, entry.expect(CauseEvent).cause] = entry.time_us
        self._read_to = world.journal.last_number()

    def told(self, world: Simulation) -> list[FaultTold]:
        self._read_ends(world)
        told = []
        for strike, cause in zip(self.strikes, self._causes, strict=True):
            time_us, ended_us = self._start_us + strike.time_us, self._ended_us.get(cause)
            chip = world.node(strike.node).definition.chip
            fault = FaultTold(
                time=format_time(time_us),
                day=round(strike.time_us / DAY, 4),
                kind=strike.fault.name,
                variant=injection.choose_variant(strike.fault, strike.variant, chip).name,
                node=world.name_of(strike.node),
                device=strike.device,
                cause=strike.cause,
                recorded_node=strike.recorded_node,
                cured_after_s=None if ended_us is None else (ended_us - time_us) / SECOND,
            )
            told.append(fault)
        return told
