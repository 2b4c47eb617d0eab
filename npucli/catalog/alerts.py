"""The alert rules. One set gives both the PromQL for real hosts and the alerts of a drill."""

import operator
import os
from string import Template
from typing import Annotated, Literal

from msgspec import Meta, Struct

from npucli.errors import suggest
from npucli.units import DAY, SECOND, format_duration

FORMAT = 1
VARIABLE = "NPU_ALERTS"

Severity = Literal["info", "warning", "critical"]
Text = Annotated[str, Meta(max_length=500)]
Span = Annotated[int, Meta(ge=0, le=DAY, multiple_of=SECOND)]
_COMPARISONS = {">=": operator.ge, ">": operator.gt, "<": operator.lt}


class Signal(Struct, frozen=True):
    """A symptom that a rule can watch. Without a comparison, it is either there or not."""

    of: Literal["chip", "host", "job"]
    # How its value must stand to the rule's threshold.
    comparison: Literal[">=", ">", "<"] | None = None
    # It looks back over the rule's window.
    has_window: bool = False


SIGNALS = {
    "unhealthy": Signal("chip"),
    "event": Signal("chip"),
    "not_answering": Signal("chip"),
    "missing": Signal("chip"),
    "temperature_c": Signal("chip", ">="),
    "clock_percent": Signal("chip", "<"),
    "corrected_errors": Signal("chip", ">=", has_window=True),
    "retired_pages": Signal("chip", ">="),
    "link_down": Signal("chip"),
    "link_returns": Signal("chip", ">=", has_window=True),
    "link_speed_percent": Signal("chip", "<"),
    "light_low": Signal("chip"),
    "sends_pauses": Signal("chip"),
    "work_stopped": Signal("chip", has_window=True),
    "memory_percent": Signal("chip", ">"),
    "idle_memory_percent": Signal("chip", ">"),
    "hours_until_full": Signal("chip", "<", has_window=True),
    "exporter_down": Signal("host"),
    "metrics_missing": Signal("host"),
    "job_down": Signal("job"),
    "job_speed_percent": Signal("job", "<"),
    "job_check_failed": Signal("job"),
}
# A job that starts takes its memory in a few steps. A leak takes at least this many in a window.
LEAK_STEPS = 5


class Rule(Struct, frozen=True, kw_only=True, omit_defaults=True):
    # A key of SIGNALS. Only a file's check meets the default.
    signal: str = ""
    threshold: float | None = None
    window_us: Span = 0
    # For the signal `event`, the ids that count. By default all do, each with an alert of its own.
    events: tuple[Annotated[int, Meta(ge=0, lt=1 << 32)], ...] = ()
    # How long the condition must hold before the alert fires.
    for_us: Span = 0
    severity: Severity = "warning"
    summary: Text = "$subject needs attention."
    next_step: Text = ""
    enabled: bool = True
    in_drills: bool = True

    def holds(self, value: float) -> bool:
        comparison = SIGNALS[self.signal].comparison
        return comparison is None or bool(_COMPARISONS[comparison](value, self.threshold or 0))

    def fill(self, text: str, subject: str, value: str) -> str:
        window, threshold = format_duration(self.window_us), f"{self.threshold or 0:g}"
        return Template(text).safe_substitute(
            subject=subject, value=value, window=window, threshold=threshold
        )


Rules = dict[str, Rule]


class _File(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    alert: Annotated[Rules, Meta(max_length=200)]


def load_rules(path: str | None = None) -> Rules:
    """The shipped rules by name, with the changes in a file: `path`, or else that of NPU_ALERTS."""
    from npucli.catalog.shipped import shipped
    from npucli.catalog.toml import Document

    path = path or os.environ.get(VARIABLE)
    document = Document.open(path or shipped("state", "alerts", "default.toml"))
    document.check_format(FORMAT)
    if path and "extends" not in map(str.lower, document.table):
        document.table["extends"] = "default"
    rules = document.decode(_File, folder="alerts").alert
    for name, rule in rules.items():
        if mistake := _mistake(name, rule, rules):
            key, problem, hint = mistake
            raise document.error(("alert", name, *filter(None, [key])), problem, hint)
    return {name: rule for name, rule in rules.items() if rule.enabled}


def _mistake(name: str, rule: Rule, rules: Rules) -> tuple[str, str, str] | None:
    """The key at fault, what is wrong with it, and the next step."""
    if not (name.isascii() and name.isidentifier()):
        return "", "is no name for an alert", "Use letters and digits, such as NpuWarm."
    if not rule.signal:
        near = suggest(name, (other for other in rules if rules[other].signal))
        return "", "is no shipped alert", f"{near}A new one needs a signal."
    if (signal := SIGNALS.get(rule.signal)) is None:
        hint = f"{suggest(rule.signal, SIGNALS)}The signals are {', '.join(SIGNALS)}."
        return "signal", f"{rule.signal!r} is no signal", hint
    for key, is_given, is_needed in (
        ("threshold", rule.threshold is not None, signal.comparison is not None),
        ("window", rule.window_us > 0, signal.has_window),
        ("events", bool(rule.events), bool(rule.events) and rule.signal == "event"),
    ):
        if is_given and not is_needed:
            return key, f"the signal {rule.signal} takes no {key}", "Remove it."
        if is_needed and not is_given:
            return "", f"the signal {rule.signal} needs a {key}", "Add it."
    return None
