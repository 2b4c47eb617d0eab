"""The signals of the alert rules, read from what a site's monitoring could see.

Each is the simulation's side of an expression in faces/metrics/rules.py. A signal gives its value,
or None where it is absent.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise

from npucli.catalog.alerts import LEAK_STEPS, Rule
from npucli.node.node import Node
from npucli.sip import reporting
from npucli.units import HOUR
from npucli.world.state import Job

# When a reading took each of its values. The first is the one that it had as a window began.
History = list[tuple[int, float]]


class ChipSymptoms:
    def __init__(self, node: Node, device: int) -> None:
        self._node, self._device = node, device
        self._histories = node.document("readings", dict[str, History])
        self._sensors = node.driver.sensors(device, node.now_us)
        # When a value may next change with no event to tell of it.
        self.due_us: list[int | None] = []

    def values(self, rule: Rule) -> Iterator[float]:
        """One at most, but for a rule on every event."""
        state = self._node.sip.devices[self._device].state
        # A site silences a chip that it is working on, and hears nothing of one without power.
        if state in ("resetting", "loading", "off"):
            return
        if not self._node.driver.is_loaded:
            if rule.signal == "missing":
                yield 1
        elif self._sensors is None:
            if rule.signal == ("missing" if state == "lost" else "not_answering"):
                yield 1
        elif rule.signal == "event":
            yield from self._events(rule)
        elif rule.signal in _READERS and (value := _READERS[rule.signal](self, rule)) is not None:
            yield value

    def _events(self, rule: Rule) -> list[int]:
        if not self._unhealthy(rule):
            return []
        active = reporting.active(self._node.sip.log, self._device)
        ids = [error.meaning.event_id for error in active if error.meaning.event_id]
        return [event for event in ids if event in rule.events][:1] if rule.events else ids

    def _unhealthy(self, rule: Rule) -> float | None:
        return None if self._node.sip.health(self._device) in ("OK", "UNKNOWN") else 1

    def _temperature_c(self, rule: Rule) -> float | None:
        heat, now_us = self._node.driver.hardware.boards[self._device].heat, self._node.now_us
        limit_c = rule.threshold or 0
        self.due_us.append(heat.crossing([limit_c], now_us))
        return max(limit_c, heat.at(now_us)) if heat.is_above(limit_c, now_us) else None

    @property
    def _load(self) -> float:
        return self._sensors.load if self._sensors else 0

    def _clock_percent(self, rule: Rule) -> float | None:
        rated_mhz = self._node.definition.chip.cores.clock_mhz
        return 100 * self._sensors.clock_mhz / rated_mhz if self._sensors and self._load else None

    def _corrected_errors(self, rule: Rule) -> float:
        return self._rise(rule, self._node.driver.ecc(self._device).lifetime_single_bit)

    def _retired_pages(self, rule: Rule) -> float:
        return len(self._node.driver.ecc(self._device).retired_pages)

    def _link_down(self, rule: Rule) -> float | None:
        return None if self._node.driver.link(self._device).rate else 1

    def _link_returns(self, rule: Rule) -> float:
        return self._rise(rule, self._node.driver.link(self._device).times_up)

    def _link_speed_percent(self, rule: Rule) -> float | None:
        return 100 * self._node.driver.link(self._device).rate or None

    def _light_low(self, rule: Rule) -> float | None:
        driver = self._node.driver
        return 1 if driver.is_dim(self._device) and driver.link(self._device).rate == 1 else None

    def _sends_pauses(self, rule: Rule) -> float | None:
        return 1 if self._node.driver.link(self._device).port_traffic.sends_pauses else None

    def _work_stopped(self, rule: Rule) -> float | None:
        has_worked = any(self._recent(rule, self._load))
        return 1 if has_worked and not self._load else None

    def _memory_percent(self, rule: Rule) -> float:
        used_bytes = self._node.sip.devices[self._device].used_bytes
        return 100 * used_bytes / self._node.definition.slots[self._device].memory_bytes

    def _idle_memory_percent(self, rule: Rule) -> float | None:
        return None if self._load else self._memory_percent(rule)

    def _hours_until_full(self, rule: Rule) -> float | None:
        used = self._recent(rule, self._memory_percent(rule))
        if len(used) <= LEAK_STEPS or any(after < before for before, after in pairwise(used)):
            return None
        return (100 - used[-1]) / (used[-1] - used[0]) * rule.window_us / HOUR

    def _rise(self, rule: Rule, count: int) -> float:
        return count - min(self._recent(rule, count))

    def _recent(self, rule: Rule, value: float) -> list[float]:
        """The values that a reading has had in a rule's window, up to this one."""
        now_us, key = self._node.now_us, f"{self._device} {rule.signal} {rule.window_us}"
        history = self._histories.setdefault(key, [])
        if not history or history[-1][1] != value:
            history.append((now_us, value))
        while history[1:] and history[1][0] + rule.window_us <= now_us:
            del history[0]
        self.due_us += [time_us + rule.window_us for time_us, _ in history[1:2]]
        return [value for _, value in history]


_READERS: dict[str, Callable[[ChipSymptoms, Rule], float | None]] = {
    "unhealthy": ChipSymptoms._unhealthy,
    "temperature_c": ChipSymptoms._temperature_c,
    "clock_percent": ChipSymptoms._clock_percent,
    "corrected_errors": ChipSymptoms._corrected_errors,
    "retired_pages": ChipSymptoms._retired_pages,
    "link_down": ChipSymptoms._link_down,
    "link_returns": ChipSymptoms._link_returns,
    "link_speed_percent": ChipSymptoms._link_speed_percent,
    "light_low": ChipSymptoms._light_low,
    "sends_pauses": ChipSymptoms._sends_pauses,
    "work_stopped": ChipSymptoms._work_stopped,
    "memory_percent": ChipSymptoms._memory_percent,
    "idle_memory_percent": ChipSymptoms._idle_memory_percent,
    "hours_until_full": ChipSymptoms._hours_until_full,
}


def node_values(node: Node, rule: Rule) -> Iterator[float]:
    if rule.signal == "exporter_down" and node.state == "off":
        yield 1


def job_values(job: Job, rule: Rule) -> Iterator[float]:
    """What a scheduler and the job's own log tell."""
    if rule.signal == "job_speed_percent" and job.state == "running" and not job.ready_us:
        yield 100 * job.speed
    is_down = job.state not in ("running", "finished")
    if {"job_down": is_down, "job_check_failed": job.failed_check}.get(rule.signal):
        yield 1
