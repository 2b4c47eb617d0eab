"""A cluster's own fault rules, from the ConfigMap `mindx-dl-fault-config`."""

from collections.abc import Iterator, Sequence
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from npucli.catalog.servers import DurationRule, Escalation, RepeatRule
from npucli.faces.kubernetes.node.device_info import event
from npucli.faces.kubernetes.node.health import HARMLESS, LEVELS, MANUAL, SUB_HEALTH, Levels
from npucli.faces.kubernetes.objects import ConfigMap, Write
from npucli.faces.kubernetes.setup import SYSTEM, Setup
from npucli.units import SECOND

NAME = "mindx-dl-fault-config"

Code = Annotated[str, Meta(pattern=r"^(0[xX])?[0-9a-fA-F]{1,16}\Z")]


class _Rule(Struct, rename="pascal", kw_only=True):
    event_id: list[Code]
    fault_handling: str


# The limits are the real plugin's. Times are in seconds.
class _Frequency(_Rule, kw_only=True):
    times: Annotated[int, Meta(ge=1, le=100)]
    time_window: Annotated[int, Meta(ge=60, le=864_000)]
    release_time_window: Annotated[int, Meta(ge=1)] | None = None


class _Duration(_Rule, kw_only=True):
    fault_timeout: Annotated[int, Meta(ge=0, le=600)]
    recover_timeout: Annotated[int, Meta(ge=0, le=86_400)] = 0


class _Customization(Struct, rename="pascal"):
    fault_frequency: list[msgspec.Raw] = []
    fault_duration: list[msgspec.Raw] = []


R = TypeVar("R", bound=_Rule)


class FaultConfig(Struct, kw_only=True):
    levels: Levels = msgspec.field(default_factory=Levels)
    # None leaves each server its own rules.
    escalation: Escalation | None = None
    # What was left out, and why.
    problems: list[str] = []


def read(data: dict[str, str]) -> FaultConfig:
    """As with the real plugin, a part that is wrong is left out and the rest applies."""
    config = FaultConfig()
    for key, reader in (("faultCode.json", _read_levels), ("faultCustomization.json", _read_rules)):
        try:
            if key in data:
                reader(data[key].lstrip("\ufeff"), config)
        except msgspec.DecodeError as error:
            config.problems.append(f"{key} is left out: {error}")
    return config


def warnings(setup: Setup, found: ConfigMap, config: FaultConfig) -> list[Write]:
    """Events on the ConfigMap, where `kubectl describe` shows them."""
    subject = {"kind": "ConfigMap", "namespace": SYSTEM, "name": NAME, "uid": found.metadata.uid}
    key = f"{setup.world_id}.{found.metadata.resource_version}"
    return [
        event(setup, subject, f"{key}.{place}", "RuleIgnored", problem, True)
        for place, problem in enumerate(config.problems)
    ]


def _read_levels(text: str, config: FaultConfig) -> None:
    for key, codes in msgspec.json.decode(text, type=dict[str, list[Code]]).items():
        level = key.removesuffix("Codes").replace("Network", "")
        if level in LEVELS and level != MANUAL:
            config.levels.codes |= {int(code, 16): level for code in codes}
        else:
            config.problems.append(f"{key} in faultCode.json is left out: it is no level")


def _read_rules(text: str, config: FaultConfig) -> None:
    found = msgspec.json.decode(text, type=_Customization)
    repeats = tuple(
        RepeatRule(
            events=codes,
            count=rule.times,
            window_us=rule.time_window * SECOND,
            release_after_us=rule.release_time_window and rule.release_time_window * SECOND,
        )
        for codes, rule in _valid(
            found.fault_frequency, _Frequency, config.levels.repeated, config.problems
        )
    )
    durations = tuple(
        DurationRule(
            events=codes,
            longer_than_us=rule.fault_timeout * SECOND,
            release_after_us=rule.recover_timeout * SECOND,
        )
        for codes, rule in _valid(
            found.fault_duration, _Duration, config.levels.lasting, config.problems
        )
    )
    config.escalation = Escalation(repeats, durations)


def _valid(
    texts: Sequence[msgspec.Raw], kind: type[R], levels: dict[int, str], problems: list[str]
) -> Iterator[tuple[tuple[int, ...], R]]:
    """Each rule with the codes that no earlier one has taken. Their levels go into `levels`."""
    for number, text in enumerate(texts, 1):
        title = f"Rule {number} of Fault{kind.__name__.lstrip('_')} is left out"
        try:
            rule = msgspec.json.decode(text, type=kind)
        except msgspec.DecodeError as error:
            problems.append(f"{title}: {error}")
            continue
        level = rule.fault_handling
        if level not in LEVELS or (level == MANUAL and kind is _Duration):
            problems.append(f"{title}: {level!r} is no FaultHandling for it")
        elif level == SUB_HEALTH:
            problems.append(f"{title}: an escalation to {level} is not simulated")
        else:
            codes = sorted({int(code, 16) for code in rule.event_id} - levels.keys())
            levels |= dict.fromkeys(codes, level)
            if level != HARMLESS:
                yield tuple(codes), rule
