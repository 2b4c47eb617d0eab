"""`npu init`."""

from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from npucli.catalog import presets
from npucli.catalog.servers import MAX_DEVICES, Definition
from npucli.catalog.shipped import shipped_names
from npucli.catalog.versions import check_version
from npucli.cli.base import App, command
from npucli.cli.devices.info import draw_server
from npucli.cli.options import Number, require_alone, yes_option
from npucli.server.clock import Mode
from npucli.server.setup import busy_jobs

if TYPE_CHECKING:
    from npucli.faces.clone import Clone


def _presets(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return [name for name in shipped_names("servers") if name.startswith(typed.lower())]


@command()
@click.option("--preset", metavar="NAME", shell_complete=_presets, help="[default: 910b3]")
@click.option("--config", type=click.Path(), metavar="FILE", help="A server's TOML file.")
@click.option(
    "--from-smi",
    type=click.Path(allow_dash=True),
    metavar="FILE",
    help="Clone the host on which `npu-smi info` printed this.",
)
@click.option("--keep-pids", is_flag=True, help="Show the cloned pids as they were. Unsafe.")
@click.option("--devices", type=Number(1, MAX_DEVICES), metavar="N", help="How many chips.")
@click.option("--driver-version", metavar="VERSION", help="The driver to install.")
@click.option("--cold", is_flag=True, help="Leave the devices discovered, with no firmware.")
@click.option("--busy", is_flag=True, help="Start with jobs running on every device.")
@click.option("--virtual", is_flag=True, help="Start no real processes for those jobs.")
@click.option(
    "--clock",
    type=click.Choice(["real", "manual"], case_sensitive=False),
    default="real",
    help="A manual clock moves only when told.  [default: real]",
)
@click.option(
    "--seed",
    type=Number(0, (1 << 63) - 1),
    default=0,
    metavar="N",
    help="The source of all chance.",
)
@click.option("--list", "listing", is_flag=True, help="Name the presets, and make nothing.")
@yes_option
def init(
    app: App,
    preset: str | None,
    config: str | None,
    from_smi: str | None,
    keep_pids: bool,
    devices: int | None,
    driver_version: str | None,
    cold: bool,
    busy: bool,
    virtual: bool,
    clock: Mode,
    seed: int,
    listing: bool,
    yes: bool,
) -> None:
    """Make a server, in place of the one that the state holds.

    The same seed, a manual clock and the same commands give the same output.

    Examples:
        npu init --list
        npu init --preset a3 --devices 4 --yes
        npu init --from-smi host.txt --yes
        npu init --cold --yes && npu fw-load -i all
        npu --state ci.db init --busy --virtual --clock manual --seed 7
    """
    if listing:
        require_alone("--list")
        _list_presets(app)
        return
    if sum(source is not None for source in (preset, config, from_smi)) > 1:
        raise click.UsageError("Give only one of --preset, --config and --from-smi.")
    if from_smi is not None and (devices or cold or busy):
        raise click.UsageError("The table decides what --devices, --cold and --busy would.")
    if keep_pids and from_smi is None:
        raise click.UsageError("--keep-pids needs --from-smi.")
    if cold and busy:
        raise click.UsageError("A --cold server can run no jobs, so it cannot be --busy.")
    if virtual and not busy:
        raise click.UsageError("--virtual needs --busy.")
    version = None if driver_version is None else check_version(driver_version)
    clone = None if from_smi is None else _read_clone(from_smi, seed, version)
    definition = clone.definition if clone else _define(preset, config, devices, seed, version)
    exists = app.server.state.exists()
    if exists:
        app.confirm("Replace the server, with its jobs, memory and history?", yes)
    made = app.server.state.init(
        definition,
        clock=clock,
        cold=cold,
        running=busy_jobs(definition) if busy else None,
        virtual=virtual,
        replace=exists or yes,
        scene=clone.scene if clone else None,
        keep_pids=keep_pids,
    )
    for note in clone.notes if clone else ():
        app.note(note)
    if keep_pids:
        app.note("warning: the pids shown may be those of other processes here. Do not kill them.")
    app.show(made, draw_server)


def _define(
    preset: str | None, config: str | None, devices: int | None, seed: int, version: str | None
) -> Definition:
    if config is not None:
        server = presets.read_server_file(config)
    else:
        server = presets.load_preset(presets.DEFAULT_PRESET if preset is None else preset)
    server = replace(server, driver_version=version or server.driver_version)
    return presets.define(replace(server, devices=devices or server.devices), seed)


def _read_clone(path: str, seed: int, version: str | None) -> "Clone":
    from npucli.faces.clone import read_clone_file

    return read_clone_file(path, seed=seed, driver_version=version)


def _list_presets(app: App) -> None:
    found = [presets.load_preset(name) for name in shipped_names("servers")]
    rows = [(p.name, p.chip, p.devices, p.driver_version, p.description) for p in found]

    def render(_: object) -> None:
        from npucli.cli.render import draw, table

        draw(table(["Preset", "Chip", ">Devices", "Driver", "~Server"], rows))

    keys = ("name", "chip", "devices", "driver_version", "description")
    app.show({"presets": [dict(zip(keys, row, strict=True)) for row in rows]}, render)
