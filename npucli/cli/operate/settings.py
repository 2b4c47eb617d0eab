"""`npu set`."""

import re

import click

from npucli.catalog.ports import KEYS
from npucli.cli.base import App, command, group
from npucli.cli.operate.maintenance import show_outcome
from npucli.cli.options import device_option, parse_numbers
from npucli.errors import BadInput, suggest
from npucli.server import Which
from npucli.server.operations.settings import Changed


@group()
def set_(app: App) -> None:
    """Change a setting of some devices, or a version on the server.

    Examples:
        npu set power-cap 250 -i 3
        npu set core-mask 7 -i 3
    """


def _show(app: App, changed: Changed) -> None:
    show_outcome(app, changed, f"Set {changed.setting} to {changed.value}.")


@command(set_)
@click.argument("watts")
@device_option("required")
def power_cap(app: App, watts: str, devices: Which) -> None:
    """Limit a chip's draw by slowing its clock, or lift the limit with `none`.

    Examples:
        npu set power-cap 250 -i 3
        npu set power-cap none -i 3
    """
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)\s*w?|none|off", watts.strip().lower())
    if not match:
        raise BadInput("bad_setting", f"{watts!r} is not a power.", "Give watts, or none.")
    cap_w = float(match[1]) if match[1] else None
    _show(app, app.server.settings.power_cap(devices, cap_w))


@command(set_)
@click.argument("cores")
@device_option("required")
def core_mask(app: App, cores: str, devices: Which) -> None:
    """Take the listed AI cores out of use, or return all with `none`.

    Examples:
        npu set core-mask 7,12 -i 3
        npu set core-mask none -i 3
    """
    masked = [] if cores.strip().lower() == "none" else parse_numbers(cores)
    _show(app, app.server.settings.core_mask(devices, masked))


@command(set_)
@click.argument("switch", type=click.Choice(["on", "off"], case_sensitive=False))
@device_option("required")
def ecc(app: App, switch: str, devices: Which) -> None:
    """Switch ECC. Without it, memory errors silently corrupt data.

    Examples:
        npu set ecc off -i 3
    """
    _show(app, app.server.settings.ecc(devices, switch == "on"))


@command(set_)
@click.argument("switch", type=click.Choice(["on"], case_sensitive=False), expose_value=False)
@device_option("required")
def mounted(app: App, devices: Which) -> None:
    """Mount a device in the workload's container.

    The opposite is a fault: `npu inject device-not-mounted`.

    Examples:
        npu set mounted on -i 3
    """
    _show(app, app.server.settings.mount(devices))


@command(set_)
@click.argument("settings", nargs=-1, required=True, metavar="KEY=VALUE...")
@device_option()
def port(app: App, settings: tuple[str, ...], devices: Which) -> None:
    """Set up RoCE ports, as hccn_tool does. The value `auto` is the one that was planned.

    The keys are address, netmask, gateway, netdetect, mtu, tls, fec and roce_port.

    Examples:
        npu set port tls=0 mtu=auto
        npu set port netdetect=auto -i 3
    """
    values = {}
    for key, _, value in (setting.lower().partition("=") for setting in settings):
        if (key := key.strip().replace("-", "_")) not in KEYS or not value:
            hint = f"{suggest(key, KEYS)}Give KEY=VALUE. The keys are {', '.join(KEYS)}."
            raise BadInput("bad_setting", f"{key[:80]!r} sets nothing on a port.", hint)
        values[key] = value.strip()
    _show(app, app.server.settings.port(devices, values))


@command(set_)
@click.argument("how", type=click.Choice(["auto"], case_sensitive=False), expose_value=False)
def rank_table(app: App) -> None:
    """Write a node's part of the rank table again, from the addresses that its chips have.

    Examples:
        npu set rank-table auto
    """
    _show(app, app.server.settings.rank_table())


@command(set_)
@click.argument("version")
def driver_version(app: App, version: str) -> None:
    """Install a driver. Upgrade the firmware first, or the two will disagree.

    Examples:
        npu set driver-version 26.1.1
    """
    _show(app, app.server.settings.driver_version(version))


@command(set_)
@click.argument("version")
def toolkit_version(app: App, version: str) -> None:
    """Install a CANN toolkit; `auto` is the newest that accepts the driver.

    Examples:
        npu set toolkit-version 8.2.RC1
        npu set toolkit-version auto
    """
    _show(app, app.server.settings.toolkit_version(_unless_auto(version)))


@command(set_)
@click.argument("version")
def torch_npu_version(app: App, version: str) -> None:
    """Install a torch_npu; `auto` is one that was built for the toolkit.

    Examples:
        npu set torch-npu-version 2.8.0.post2
        npu set torch-npu-version auto
    """
    _show(app, app.server.settings.torch_npu_version(_unless_auto(version.lower())))


@command(set_)
@click.argument("version")
def torch_version(app: App, version: str) -> None:
    """Install a PyTorch; `auto` is the one that torch_npu needs.

    It is the version that torch_npu checks. Your own PyTorch still does the arithmetic.

    Examples:
        npu set torch-version 2.8.0
        npu set torch-version auto
    """
    # PyTorch's own builds are named as in 2.8.0+cpu.
    _show(app, app.server.settings.torch_version(_unless_auto(version.partition("+")[0])))


def _unless_auto(version: str) -> str | None:
    return None if version.strip().lower() == "auto" else version.strip()
