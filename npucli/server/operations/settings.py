"""What an operator can set on a device or on the server."""

from collections.abc import Callable

from npucli.catalog.versions import TorchStack, check_version, load_software, torch_for
from npucli.driver import defects, heat
from npucli.errors import BadInput
from npucli.node import addressing, repairs
from npucli.node.node import Node
from npucli.node.selection import Which
from npucli.server import events
from npucli.server.caller import Role
from npucli.server.operation import Operations, operation
from npucli.server.operations.maintenance import Outcome, Targets, perform_timed, targets
from npucli.server.operations.ports import configure
from npucli.server.transactions import Pending, until
from npucli.sip import admission
from npucli.sip.lifecycle import OUT_OF_REACH
from npucli.units import MINUTE, SECOND
from npucli.world.world import World

# These times are ours.
_SETTING_US = 2 * SECOND
_INSTALL_US = 2 * MINUTE


class Changed(Outcome, frozen=True, kw_only=True):
    setting: str
    value: str


class SettingOperations(Operations):
    subject = "settings"

    @operation(Role.OPERATOR)
    def power_cap(self, devices: Which, watts: float | None) -> Changed:
        """Limit each chip's draw by slowing its clock. None lifts the limit."""

        def apply(node: Node, device: int) -> None:
            chip = node.definition.chip
            least_w = heat.power_w(chip, 1.0, heat.SLOWEST)
            if watts is not None and not least_w <= watts <= chip.power.max_w:
                hint = f"A {chip.name} takes {least_w + 0.05:.1f} to {chip.power.max_w:g} W."
                raise BadInput("bad_setting", f"{watts:g} W is not a possible cap.", hint)
            node.driver.set_power_cap(device, watts)

        return self._set("power-cap", "none" if watts is None else f"{watts:g} W", devices, apply)

    @operation(Role.OPERATOR)
    def core_mask(self, devices: Which, cores: list[int]) -> Changed:
        """Take these AI cores out of use, and return all others to it."""

        def apply(node: Node, device: int) -> None:
            count = node.definition.chip.cores.ai_cores
            if not {*cores} < {*range(count)}:
                hint = f"The cores are 0 to {count - 1}, and one must stay."
                raise BadInput("bad_setting", "Those cores cannot be masked.", hint)
            node.driver.set_masked_cores(device, cores)

        return self._set("core-mask", ",".join(map(str, cores)) or "none", devices, apply)

    @operation(Role.OPERATOR)
    def ecc(self, devices: Which, enabled: bool) -> Changed:
        """Switch ECC. Without it, memory errors are neither corrected nor reported."""

        def apply(node: Node, device: int) -> None:
            node.driver.set_ecc(device, enabled)

        return self._set("ecc", "on" if enabled else "off", devices, apply)

    @operation(Role.OPERATOR)
    def mount(self, devices: Which) -> Changed:
        """Mount devices in the workload's container."""

        def apply(node: Node, device: int) -> None:
            defects.apply_remedy(node.driver, device, "mount")

        return self._set("mounted", "on", devices, apply)

    @operation(Role.OPERATOR)
    def port(self, devices: Which, values: dict[str, str]) -> Changed:
        """Set up RoCE ports, as hccn_tool does. The value `auto` is the one that was planned."""

        def apply(node: Node, device: int) -> None:
            usual = addressing.planned(node.number, device)
            own = {k: usual.get(k, v) if v == "auto" else v for k, v in values.items()}
            configure(node, device, own)

        told = " ".join(f"{key}={value}" for key, value in values.items())
        return self._set("port", told, devices, apply)

    @operation(Role.OPERATOR)
    def rank_table(self) -> Changed:
        """List each chip in the rank table by the address that it has now."""

        def apply(node: Node, device: int) -> None:
            node.system.rank_table[device] = node.port_settings(device)["address"]

        return self._set("rank-table", "auto", None, apply)

    @operation(Role.OPERATOR)
    def driver_version(self, version: str) -> Changed:
        """Install a driver. Firmware or a toolkit that does not accept it then fails."""
        version = check_version(version)

        def install(node: Node) -> str:
            hint = "A driver cannot be replaced while it is in use: stop that work first."
            admission.require_idle(node.sip, node.select(None), hint, buffers_count=False)
            node.driver.set_version(version)
            repairs.build_driver(node)
            return version

        return self._install("driver-version", install)

    @operation(Role.OPERATOR)
    def toolkit_version(self, version: str | None) -> Changed:
        """Install a CANN toolkit: with None, the newest that accepts the driver."""
        from npucli.catalog.presets import find_toolkit

        def install(node: Node) -> str:
            node.sip.state.toolkit = find_toolkit(version, node.driver.version)
            return node.sip.state.toolkit.version

        return self._install("toolkit-version", install)

    @operation(Role.OPERATOR)
    def torch_npu_version(self, version: str | None) -> Changed:
        """Install a torch_npu: with None, the toolkit's, for the node's PyTorch if there is one."""
        software = load_software()
        if version is not None:
            software.toolkit_for(version)

        def install(node: Node) -> str:
            stack, state = _torch_stack(node), node.sip.state
            releases = software.torch_npu[stack.toolkit]
            fitting = (release for release in releases if torch_for(release) == stack.torch)
            state.torch_npu_version = version or next(fitting, releases[-1])
            return state.torch_npu_version

        return self._install("torch-npu-version", install)

    @operation(Role.OPERATOR)
    def torch_version(self, version: str | None) -> Changed:
        """Install a PyTorch: with None, the one that the node's torch_npu needs."""
        wanted = None if version is None else check_version(version)

        def install(node: Node) -> str:
            node.sip.state.torch_version = wanted or torch_for(_torch_stack(node).torch_npu)
            return node.sip.state.torch_version

        return self._install("torch-version", install)

    @operation(Role.READER)
    def torch_stack(self) -> TorchStack:
        """The versions that `import torch_npu` meets."""
        with self._look_at_node() as node:
            return _torch_stack(node)

    def _set(
        self, setting: str, value: str, which: Which, apply: Callable[[Node, int], None]
    ) -> Changed:
        def act(world: World, node: Node) -> tuple[Targets, Pending]:
            scope = targets(node, which, *OUT_OF_REACH)
            for device in scope.devices:
                apply(node, device)
            message = f"set {setting} to {value}"
            node.record(events.SettingChanged(setting, value), scope.devices, message)
            return scope, until(node.now_us + _SETTING_US)

        done = perform_timed(self, "the setting", act)
        return Changed(done.devices, done.simulated_s, setting=setting, value=value)

    def _install(self, setting: str, install: Callable[[Node], str]) -> Changed:
        value = ""

        def act(world: World, node: Node) -> tuple[Targets, Pending]:
            nonlocal value
            node.require_up()
            value = install(node)
            node.record(events.SettingChanged(setting, value), [], f"set {setting} to {value}")
            return Targets(node.select(None)), until(node.now_us + _INSTALL_US)

        done = perform_timed(self, "the installation", act)
        return Changed(done.devices, done.simulated_s, setting=setting, value=value)


def _torch_stack(node: Node) -> TorchStack:
    software, state = load_software(), node.sip.state
    first = software.torch_npu[node.definition.toolkit.version][-1]
    torch_npu = state.torch_npu_version or first
    return TorchStack(
        toolkit=state.toolkit.version,
        torch_npu=torch_npu,
        torch=state.torch_version or torch_for(first),
        built_for=software.toolkit_for(torch_npu),
        changed=bool(state.torch_npu_version or state.torch_version),
    )
