"""The alerts that a runbook is given."""

import json
from collections.abc import Sequence
from hashlib import blake2b

from npucli.units import format_time
from npucli.world.monitor import Alert, monitor
from npucli.world.simulation import Simulation

_SCRAPE_JOB = "npu-exporter"


def webhook(world: Simulation, alerts: Sequence[Alert]) -> str:
    """The body that Alertmanager posts to a webhook, version 4."""
    labels = [_labels(world, alert) for alert in alerts]
    annotations = [_annotations(world, alert) for alert in alerts]
    group = {"alertname": alerts[0].name} if len(alerts) == 1 else {}
    body = {
        "version": "4",
        "groupKey": "{}:{" + ",".join(f'{key}="{value}"' for key, value in group.items()) + "}",
        "truncatedAlerts": 0,
        "status": "firing" if alerts else "resolved",
        "receiver": "runbook",
        "groupLabels": group,
        "commonLabels": _common(labels),
        "commonAnnotations": _common(annotations),
        "externalURL": "",
        "alerts": [
            {
                "status": "firing",
                "labels": own,
                "annotations": notes,
                "startsAt": format_time(alert.fires_us),
                "endsAt": "0001-01-01T00:00:00Z",
                "generatorURL": "",
                "fingerprint": blake2b(json.dumps(own).encode(), digest_size=8).hexdigest(),
            }
            for alert, own, notes in zip(alerts, labels, annotations, strict=True)
        ],
    }
    return json.dumps(body)


def _labels(world: Simulation, alert: Alert) -> dict[str, str]:
    """Those that Prometheus takes from the exporter, and then ours."""
    node = world.node(alert.node)
    real = {"alertname": alert.name, "severity": alert.severity, "instance": node.name}
    ours = {}
    if world.node_count > 1:
        real["node"] = node.name
    if alert.code is not None:
        real["code"] = str(alert.code)
    if alert.job is None:
        real["job"] = _SCRAPE_JOB
    else:
        ours["job_name"] = alert.job
    if alert.device is not None:
        slot = node.definition.slots[alert.device]
        real |= {"id": str(slot.physical_id), "pcie_bus_info": slot.bus_id or ""}
        ours |= {"device": str(slot.id), "card_id": str(slot.card), "chip_id": str(slot.chip_id)}
    return real if monitor(world).real_tools else real | ours


def _annotations(world: Simulation, alert: Alert) -> dict[str, str]:
    has_advice = alert.next_step and not monitor(world).real_tools
    return {"summary": alert.summary} | ({"next_step": alert.next_step} if has_advice else {})


def _common(tables: list[dict[str, str]]) -> dict[str, str]:
    first = tables[0] if tables else {}
    return {key: value for key, value in first.items() if all(t.get(key) == value for t in tables)}
