"""No request, however odd, is answered with a defect or leaves a state that cannot be used."""

import random

import msgspec
import pytest

from npucli.catalog import presets
from npucli.daemon import served
from npucli.drills.scenario.plan import Drill
from npucli.server import wire
from npucli.world.state import JobSpec
from tests.stress.mutation import spoil

pytestmark = pytest.mark.slow

ODD = [0, -1, 63, 2**31, 2**53, 2**63 - 1, -(2**63), 10**30, 1e308, 1e-320, 0.5, None, {}]
ODD += ["", " ", "\0", "é" * 300, "../x", [], [0, 0], [-1], {"card": 0, "chip_id": 9}]
JOB = msgspec.to_builtins(JobSpec(name="j", devices=(1,), memory_bytes=1 << 20))
SERVER = msgspec.to_builtins(presets.define(presets.load_preset("310p3")))
# A sound value for each argument that has no default, and for a few that have one.
SOUND = {
    **dict.fromkeys(("device", "offset", "size", "device_time_us", "duration_us"), 1),
    **dict.fromkeys(("name", "key", "lease", "job", "context"), "j"),
    **dict.fromkeys(("enabled", "replace", "force"), True),
    **dict.fromkeys(("data", "image"), "aGk="),
    "devices": [0],
    "cores": [1],
    "size_bytes": 4096,
    "watts": 60,
    "handle": "buf-1",
    "handles": ["buf-1"],
    "version": "25.5.1",
    "cause": "none",
    "fault": "overheat",
    "part": "fan",
    "remedy": "switch",
    "values": {"mtu": "1500"},
    "template": "vir05_1c_16g",
    "unit": "kubelet",
    "action": "restart",
    "spec": JOB | {"name": "k"},
    "definition": SERVER,
    "plan": msgspec.to_builtins(Drill.load("false-alarm").plan(1)),
}


def _usual(parameter):
    if parameter.default is parameter.empty:
        return {str: "j", bool: True, int: 1}.get(parameter.annotation, {})
    return msgspec.to_builtins(parameter.default)


def test_odd_values_in_every_route(npu, daemon):
    token, chance = npu.ok("token add dana --role director").strip(), random.Random(6)
    fresh = {"definition": SERVER, "clock": "manual", "running": [JOB], "replace": True}

    def post(route, body):
        return daemon.http(f"/v1/{route}", body, token=token)

    for route, operation in served.operations().items():
        parameters = wire.form_of(operation).signature.parameters
        sound = {name: SOUND.get(name, _usual(parameter)) for name, parameter in parameters.items()}
        post("drills/abort", {})
        assert post("state/init", fresh)[0] == 200
        post("leases/hold", {"key": "j", "ttl_s": 600})
        post("memory/allocate", {"device": 0, "size_bytes": 4096})
        for _ in range(8 * len(sound)):
            body = spoil(sound, chance, ODD)
            assert daemon.http(route, body, token=token)[0] < 500, (route, body)
        assert post("state/check", {})[1]["result"]["passed"], route
        assert daemon.http("/metrics")[0] == 200, route
