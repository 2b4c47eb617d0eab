"""The device plugin's ConfigMap for a node, and its events."""

import json
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from hashlib import sha256

from npucli.faces.kubernetes.node import naming
from npucli.faces.kubernetes.node.checkpoint import wall_time
from npucli.faces.kubernetes.node.health import (
    HARMLESS,
    MANUAL,
    ChipHealth,
    Fault,
    Levels,
)
from npucli.faces.kubernetes.objects import ConfigMap, Json, Write
from npucli.faces.kubernetes.setup import SYSTEM, Setup
from npucli.node.node import Node
from npucli.sip import events
from npucli.store.journal import Entry
from npucli.units import SECOND

PREFIX = "mindx-dl-deviceinfo-"
CONFIG_MAPS = f"/api/v1/namespaces/{SYSTEM}/configmaps"
EVENTS = f"/api/v1/namespaces/{SYSTEM}/events"

_DESCRIPTION = "To return a chip to service, remove its name from ManuallySeparateNPU."


def compact(value: object, *, sort: bool = False) -> str:
    return json.dumps(value, separators=(",", ":"), sort_keys=sort)


def writes(
    setup: Setup,
    name: str,
    node: Node,
    chips: list[ChipHealth],
    in_use: Collection[int],
    levels: Levels,
    seen: ConfigMap | None,
) -> Iterator[Write]:
    devices = _device_list(node, chips, in_use)
    is_same = seen and _published(seen).get("DeviceList") == devices
    time_s = _published(seen).get("UpdateTime") if seen and is_same else node.now_us // SECOND
    info = {"DeviceList": devices, "UpdateTime": time_s}
    super_pod, index = naming.super_pod_of(node)
    whole = {
        "DeviceInfo": info,
        "SuperPodID": super_pod,
        "ServerIndex": index,
        "CheckCode": sha256(compact(info, sort=True).encode()).hexdigest(),
    }
    data = {
        "DeviceInfoCfg": compact(whole),
        MANUAL: naming.listed(node, [chip.device for chip in chips if chip.level == MANUAL]),
        "UpgradeFaultReason": compact(_upgrades(node, levels)),
        "Description": _DESCRIPTION,
    }
    if seen is None:
        metadata = {"name": PREFIX + name, "labels": setup.labels | {"mx-consumer-cim": "true"}}
        yield Write("POST", CONFIG_MAPS, {"metadata": metadata, "data": data})
    elif any(seen.data.get(key) != text for key, text in data.items()):
        # With the version, an edit that we have not seen yet is never overwritten.
        version = {"resourceVersion": seen.metadata.resource_version}
        yield Write("PATCH", f"{CONFIG_MAPS}/{PREFIX}{name}", {"metadata": version, "data": data})


def released(node: Node, seen: ConfigMap | None) -> list[int]:
    """The chips that we published as separated, and whose names somebody has since removed."""
    with suppress(ValueError, KeyError, TypeError):
        if seen:
            faults = json.loads(_published(seen)["DeviceList"][f"{naming.resource_of(node)}-Fault"])
            told = ",".join(each["npu_name"] for each in faults if each["fault_level"] == MANUAL)
            kept = naming.named_in(node, seen.data.get(MANUAL, ""))
            return [device for device in naming.named_in(node, told) if device not in kept]
    return []


def _published(seen: ConfigMap) -> Json:
    """Anybody may have edited it."""
    with suppress(ValueError, KeyError, TypeError):
        return dict(json.loads(seen.data["DeviceInfoCfg"])["DeviceInfo"])
    return {}


def _device_list(node: Node, chips: list[ChipHealth], in_use: Collection[int]) -> dict[str, str]:
    resource, faults = naming.resource_of(node), []
    for chip in chips:
        name = naming.chip_name(node, chip.device)
        if chip.network_faults:
            faults += [
                _entry("CardNetworkUnhealthy", name, chip.network_level, chip.network_faults)
            ]
        if chip.card_faults or chip.level != HARMLESS:
            faults += [_entry("CardUnhealthy", name, chip.level, chip.card_faults)]
    free = [chip.device for chip in chips if chip.is_healthy and chip.device not in in_use]
    cut_off = [chip.device for chip in chips if chip.network_level != HARMLESS]
    return {
        resource: naming.listed(node, free),
        f"{resource}-Fault": compact(faults),
        f"{resource}-NetworkUnhealthy": naming.listed(node, cut_off),
        f"{resource}-Recovering": "",
        f"{resource}-Unhealthy": naming.listed(node, [c.device for c in chips if not c.is_healthy]),
    }


def _entry(kind: str, name: str, level: str, faults: list[Fault]) -> Json:
    times = {
        f"{fault.event_id:08X}": {"fault_time": fault.time_us // 1000, "fault_level": fault.level}
        for fault in faults
    }
    return {
        "fault_type": kind,
        "npu_name": name,
        "large_model_fault_level": level,
        "fault_level": level,
        "fault_handling": level,
        "fault_code": ",".join(times),
        "fault_time_and_level_map": times,
    }


def _upgrades(node: Node, levels: Levels) -> Json:
    """Why a chip's level is above that of its codes."""
    found: dict[str, list[Json]] = {}
    for device, record in enumerate(node.sip.devices):
        reasons = [
            (w.event_id, levels.of_lasting(w.event_id), "Duration")
            for w in record.watches
            if w.cordoned
        ]
        if record.isolation and record.isolation.event_id:
            reasons.append(
                (record.isolation.event_id, levels.of_isolation(record.isolation), "Frequency")
            )
        for event_id, level, rule in reasons:
            rows = (e for e in node.sip.log.errors if e.device == device)
            time_us = next((e.last_us for e in rows if e.meaning.event_id == event_id), 0)
            found.setdefault(naming.chip_name(node, device), []).append(
                {
                    "upgrade_time": time_us // 1000,
                    "fault_code": f"{event_id:08X}",
                    "fault_level": level,
                    "upgrade_type": f"Fault{rule}",
                }
            )
    return found


def event_for(setup: Setup, name: str, node: Node, entry: Entry, levels: Levels) -> Write | None:
    """The real plugin's events name its own pod, and neither the node nor the job."""
    raised = entry.read(events.Raised) or entry.read(events.Recovered)
    if raised and raised.event_id:
        reason = "Notice" if raised.is_notice else "Occur"
        reason = "Recovery" if entry.is_a(events.Recovered) else reason
        slot, action = node.definition.slots[entry.devices[0]], levels.of_code(raised.event_id)
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(entry.time_us // SECOND))
        message = (
            f"device fault, nodeName:{name}, assertion:{reason}, cardID:{slot.card},"
            f" deviceID:{slot.chip_id}, faultCodes:{raised.event_id:08X},"
            f" faultLevelName:{action}, alarmRaisedTime:{when}"
        )
    elif entry.is_a(events.SeparationEnded, events.PreSeparationEnded):
        reason = action = "EventReleaseUpgradeFault"
        message = f"{naming.chip_name(node, entry.devices[0])} of {name}: {entry.message}"
    else:
        return None
    pod = f"ascend-device-plugin-daemonset-{name}"
    subject = {"kind": "Pod", "namespace": SYSTEM, "name": pod}
    posted = event(
        setup, subject, f"{entry.time_us:x}{entry.number:x}", reason, message, reason == "Occur"
    )
    posted.body.update(action=action, source={"component": "device-plugin", "host": name})
    return posted


def event(
    setup: Setup, subject: Json, key: str, reason: str, message: str, is_warning: bool
) -> Write:
    """`key` tells it from the subject's other events, so that none is posted twice."""
    now = wall_time()
    body = {
        "metadata": {"name": f"{subject['name'][:200]}.{key}", "labels": setup.labels},
        "involvedObject": subject,
        "type": "Warning" if is_warning else "Normal",
        "reason": reason,
        "message": message,
        "count": 1,
        "firstTimestamp": now,
        "lastTimestamp": now,
    }
    return Write("POST", EVENTS, body, is_once=True)
