"""The alert rules as a Prometheus rule file, on the real exporter's metrics alone."""

import re
from string import Template

import yaml

from npucli.catalog.alerts import LEAK_STEPS, SIGNALS, Rule, Rules
from npucli.units import SECOND

_HEAD = "# Made by `npu serve --alert-rules`, for npu-exporter or `npu serve`.\n"
_LABELS = {
    "host": "job, instance",
    "place": "job, instance, id",
    # An alert's labels. `node` comes from service discovery, where that gives one.
    "chip": "job, instance, node, id, pcie_bus_info, model_name",
}


def _current(expression: str) -> str:
    """A chip's reading without its pod's labels, which would end its history when a job ends."""
    return f"max by ($chip, vdie_id) (({expression}) and npu:present)"


# The exporter puts a timestamp on each chip's samples, so Prometheus keeps showing a series for
# five minutes after it has gone: a cleared error code, a dropped chip, a replaced card. Every
# reading is therefore joined to npu:present, the chips that the latest scrapes held.
_RECORDS = {
    "npu:present": """
        (timestamp(npu_chip_info_health_status)
            == on ($place) group_left () max by ($place) (timestamp(npu_chip_info_health_status))
            > on ($host) group_left () max by ($host) (timestamp(npu_chip_info_health_status)) - 10
        ) * 0 + 1 and on ($host) machine_npu_nums > 0""",
    "npu:health": "max by ($chip) (npu_chip_info_health_status and npu:present)",
    # A chip that has lost its heartbeat cannot tell its health, but its event is reported.
    "npu:unhealthy": """
        npu:health == 0 or npu:health == -1 and on ($place) (
            timestamp(npu_chip_info_error_code) > timestamp(npu_chip_info_health_status) - 10
            and npu:present)""",
    # From all ten of the exporter's slots. `code` is decimal.
    "npu:event": """
        count_values by (job, instance, node, id, pcie_bus_info) (
            "code", {__name__=~"npu_chip_info_error_code(_[1-9])?"} and npu:present
        ) and on ($place) npu:unhealthy""",
    "npu:load": _current("npu_chip_info_utilization"),
    "npu:corrected_errors": _current("npu_chip_info_hbm_ecc_total_single_bit_error_cnt"),
    "npu:link_ups": _current("npu_chip_link_up_num"),
    "npu:link_speed": _current("npu_chip_link_speed"),
    "npu:memory_percent": _current("""
        100 * npu_chip_info_hbm_used_memory / (npu_chip_info_hbm_total_memory > 0)
        or 100 * npu_chip_info_used_memory / (npu_chip_info_total_memory > 0)"""),
    # The count goes on while the exporter answers without it.
    "npu:expected": """
        machine_npu_nums or max_over_time(machine_npu_nums[1d]) and on ($host) up == 1""",
}

# A signal's value, for each chip or host that has it.
_SIGNALS = {
    "unhealthy": "npu:unhealthy",
    "event": "npu:event",
    "not_answering": "npu:health == -1",
    # Chips of another model mean that another server answers here now, as when a drill begins.
    "missing": """
        max_over_time(npu:health[1d]) unless on ($place) npu:health
            and on ($host, model_name) npu:health
            and on ($host) machine_npu_nums < max_over_time(machine_npu_nums[1d])
        or max_over_time(npu:health[1d]) and on ($host) machine_npu_nums == 0""",
    # The hotter of the die and its memory.
    "temperature_c": """
        max by ($chip) ({__name__=~"npu_chip_info_(hbm_)?temperature"} and npu:present)""",
    # An idle chip lowers its clock, so only a working one counts.
    "clock_percent": """
        100 * max by ($chip) (
            npu_chip_info_aicore_current_freq and npu_chip_info_utilization > 0 and npu:present
        ) / on ($host, model_name) group_left ()
        max by ($host, model_name) (max_over_time(npu_chip_info_aicore_current_freq[1d]))""",
    "corrected_errors": """
        max by ($chip) (npu:corrected_errors - min_over_time(npu:corrected_errors[$window]))""",
    "retired_pages": """
        max by ($chip) (npu_chip_info_hbm_ecc_double_bit_isolated_pages_cnt and npu:present)""",
    "link_down": "max by ($chip) (npu_chip_info_link_status == 0 and npu:present)",
    "link_returns": "max by ($chip) (npu:link_ups - min_over_time(npu:link_ups[$window]))",
    "link_speed_percent": """
        max by ($chip) (100 * (npu:link_speed > 0) / max_over_time(npu:link_speed[1d]))
        and npu:health >= 0""",
    # Under the module's own threshold, in mW. A link that is down or slow has its own alert.
    "light_low": """
        min by ($chip) ({__name__=~"npu_chip_optical_rx_power_[0-9]"} and npu:present) < 0.1445
        and on ($place) (npu:link_speed > 0) == max_over_time(npu:link_speed[1d])""",
    # A busy port sends a few. A storm is thousands a second.
    "sends_pauses": """
        max by ($chip) (rate(npu_chip_mac_tx_pfc_pkt_num[1m]) > 1000 and npu:present)""",
    "work_stopped": "max by ($chip) (npu:load == 0 and max_over_time(npu:load[$window]) > 0)",
    "memory_percent": "max by ($chip) (npu:memory_percent)",
    "idle_memory_percent": "max by ($chip) (npu:memory_percent and npu:load == 0)",
    "hours_until_full": f"""
        max by ($chip) (
            (100 - npu:memory_percent) / (3600 * deriv(npu:memory_percent[$window]))
            and changes(npu:memory_percent[$window]) >= {LEAK_STEPS}
            and resets(npu:memory_percent[$window]) == 0)""",
    "exporter_down": "up == 0 and on ($host) max_over_time(machine_npu_nums[1d])",
    # The exporter's cache expires when the driver stops answering it, and its scrapes go on.
    "metrics_missing": """
        npu:expected > 0
        unless on ($host) count by ($host) (npu:health) >= on ($host) npu:expected""",
}


def rule_file(rules: Rules) -> str:
    """The rules on jobs are left out, since no metric of the exporter knows of jobs."""
    records = [{"record": name, "expr": _promql(text)} for name, text in _RECORDS.items()]
    alerts = [_alert(name, rule) for name, rule in rules.items() if rule.signal in _SIGNALS]
    groups = {"groups": [{"name": "npu", "rules": [*records, *alerts]}]}
    return _HEAD + yaml.safe_dump(groups, sort_keys=False, allow_unicode=True, width=1 << 20)


def _promql(text: str, window_us: int = 0) -> str:
    filled = Template(text).substitute(_LABELS, window=f"{window_us // SECOND}s")
    return " ".join(filled.split()).replace("( ", "(").replace(" )", ")")


def _alert(name: str, rule: Rule) -> dict[str, object]:
    signal, expression = SIGNALS[rule.signal], _promql(_SIGNALS[rule.signal], rule.window_us)
    chip = "{{ with $labels.node }}{{ . }} {{ end }}NPU {{ $labels.id }}"
    subject = "{{ $labels.instance }}" if signal.of == "host" else chip
    value = '{{ printf "%.0f" $value }}'
    if signal.comparison:
        expression = f"({expression}) {signal.comparison} {rule.threshold:.15g}"
    elif rule.events:
        codes = "|".join(map(str, rule.events))
        expression = f'max without (code) ({expression}{{code=~"{codes}"}})'
    elif rule.signal == "event":
        value = "{{ $labels.code }}"

    def template(text: str) -> str:
        """A user's braces stay text."""
        return rule.fill(re.sub(r"\{(?=[{$])", '{{ "{" }}', text), subject, value)

    return {
        "alert": name,
        "expr": expression,
        **({"for": f"{rule.for_us // SECOND}s"} if rule.for_us else {}),
        "labels": {"severity": rule.severity},
        "annotations": {"summary": template(rule.summary), "next_step": template(rule.next_step)},
    }
