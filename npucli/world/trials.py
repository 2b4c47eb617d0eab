"""A short training run on some nodes: what one who times it and checks its result would see."""

from collections.abc import Sequence

from msgspec import Struct

from npucli.driver import defects
from npucli.errors import NpuError
from npucli.sip import admission
from npucli.units import GIB
from npucli.world import fabric, handshake
from npucli.world.findings import Result
from npucli.world.step_time import all_reduce_us
from npucli.world.world import World

_TENSOR_BYTES = 1 * GIB
# Under these shares of a sound group's speed, a trial is slow (ours).
_LEAST_COMPUTE, _LEAST_EXCHANGE = 0.97, 0.9


class Trial(Struct, frozen=True):
    result: Result
    detail: str
    # Of a sound group's speed.
    share: float = 0.0


class _Alone(Struct, frozen=True):
    """What a node brings to any group."""

    obstacle: str | None
    is_wrong: bool
    speed: float
    link_rate: float


class Tester:
    """Runs trials at one instant. Only a long one meets an error that is rare."""

    def __init__(self, world: World, devices: Sequence[int], *, is_long: bool) -> None:
        self._world, self._devices, self._is_long = world, devices, is_long
        self._alone: dict[int, _Alone] = {}

    def run(self, nodes: Sequence[int]) -> Trial:
        world, devices = self._world, self._devices
        members = [self._member(number) for number in nodes]
        for member in (member for member in members if member.obstacle):
            return Trial("stuck", f"a rank fails: {member.obstacle}")
        for refusal in handshake.refusals(world, dict.fromkeys(nodes, devices)):
            return Trial("stuck", refusal.text if refusal.is_error else "the ranks do not meet")
        chip, link_rate = world.node(nodes[0]).definition.chip, min(m.link_rate for m in members)
        sound = fabric.network_for_test(world, nodes, devices, as_built=True)
        now = fabric.network_for_test(world, nodes, devices)
        try:
            time_us = all_reduce_us(chip, len(devices), _TENSOR_BYTES, now, link_rate)
        except NpuError:
            return Trial("stuck", "the all-reduce times out")
        if any(member.is_wrong for member in members):
            return Trial("wrong", "the results are wrong")
        if (speed := min(member.speed for member in members)) < _LEAST_COMPUTE:
            return Trial("slow", f"it computes at {speed:.0%} of the usual speed", speed)
        share = all_reduce_us(chip, len(devices), _TENSOR_BYTES, sound) / time_us if time_us else 1
        if share < _LEAST_EXCHANGE:
            return Trial("slow", f"the all-reduce runs at {share:.0%} of the usual speed", share)
        return Trial("pass", "the results are right, at the usual speed", min(speed, share))

    def _member(self, number: int) -> _Alone:
        if number not in self._alone:
            node, devices, obstacle = self._world.node(number), self._devices, None
            try:
                for device in devices:
                    admission.require_tasks(node.sip, device, even_isolated=True)
            except NpuError as error:
                obstacle = error.message.rstrip(".")
            if self._is_long and (node.system.disk_lacks or node.system.swollen):
                obstacle = "no space left on device" if node.system.disk_lacks else "out of memory"
            self._alone[number] = _Alone(
                obstacle,
                any(
                    defects.corrupts(node.driver, device)
                    or (self._is_long and defects.makes_nan(node.driver, device))
                    for device in devices
                ),
                min(map(node.driver.speed, devices)),
                min(map(node.driver.inside_rate, devices)),
            )
        return self._alone[number]
