"""`npu init`."""

from typing import TYPE_CHECKING, Any

import click
from msgspec.structs import replace

from npucli.catalog import presets
from npucli.catalog.clusters import Cluster, ClusterFile, NodeGroup, is_cluster_file, read_cluster
from npucli.catalog.servers import MAX_DEVICES
from npucli.catalog.shipped import is_path, locate, shipped_names
from npucli.catalog.toml import Document
from npucli.catalog.versions import check_version
from npucli.cli.base import App, command
from npucli.cli.options import Number, require_alone, yes_option
from npucli.cli.progress import leave_room_to_type, progress
from npucli.cli.see.info import draw_server, show_cluster
from npucli.nodesets import MAX_NODES
from npucli.world.building import busy_jobs
from npucli.world.clock import Mode

if TYPE_CHECKING:
    from npucli.faces.clone import Clone


def _presets(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    names = shipped_names("servers") + shipped_names("clusters")
    return [name for name in names if name.startswith(typed.lower())]


@command()
@click.option("--preset", metavar="NAME", shell_complete=_presets, help="[default: 910b3]")
@click.option(
    "--config", type=click.Path(), metavar="FILE", help="A server's or a cluster's TOML file."
)
@click.option(
    "--from-smi",
    type=click.Path(allow_dash=True),
    metavar="FILE",
    multiple=True,
    help="Clone the host on which `npu-smi info` printed this. Repeat it for each host.",
)
@click.option("--keep-pids", is_flag=True, help="Show the cloned pids as they were. Unsafe.")
@click.option("--nodes", type=Number(1, MAX_NODES), metavar="N", help="How many such servers.")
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
    from_smi: tuple[str, ...],
    keep_pids: bool,
    nodes: int | None,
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
    """Make a server or a cluster, in place of what the state holds.

    The same seed, a manual clock and the same commands give the same output.

    Examples:
        npu init --list
        npu init --preset a3 --devices 4 --yes
        npu init --nodes 16 --busy --yes
        npu init --from-smi host.txt --yes
        npu init --cold --yes && npu fw-load -i all
        npu --state ci.db init --busy --virtual --clock manual --seed 7
    """
    if listing:
        require_alone("--list")
        _list_presets(app)
        return
    if sum(source is not None for source in (preset, config, from_smi or None)) > 1:
        raise click.UsageError("Give only one of --preset, --config and --from-smi.")
    if from_smi and (devices or cold or busy):
        raise click.UsageError("The table decides what --devices, --cold and --busy would.")
    if keep_pids and not from_smi:
        raise click.UsageError("--keep-pids needs --from-smi.")
    if cold and busy:
        raise click.UsageError("A --cold server can run no jobs, so it cannot be --busy.")
    if virtual and not busy:
        raise click.UsageError("--virtual needs --busy.")
    version = None if driver_version is None else check_version(driver_version)
    if nodes and from_smi[1:]:
        raise click.UsageError("Each --from-smi is one node, so several do not go with --nodes.")
    leave_room_to_type(*from_smi)
    clones = [_read_clone(path, seed, version) for path in from_smi]
    if clones:
        groups = (NodeGroup(clone.definition, nodes or 1) for clone in clones)
        cluster = Cluster(clones[0].definition.name, tuple(groups))
    else:
        cluster = define_cluster(preset, config, nodes, devices, seed, version)
    is_lone = len(cluster.nodes()) == 1 and cluster.groups[0].nodes == 1
    server, scenes = app.server.on(None), [clone.scene for clone in clones] * (nodes or 1)
    app.refuse_node("makes", " Try --nodes N.")
    exists = server.state.exists()
    if exists:
        app.confirm("Replace the server, with its jobs, memory and history?", yes)
    common: dict[str, Any] = {"clock": clock, "cold": cold, "replace": exists or yes}
    if is_lone:
        definition = cluster.groups[0].definition
        made = server.state.init(
            definition,
            running=busy_jobs(definition) if busy else None,
            virtual=virtual,
            scene=scenes[0] if scenes else None,
            keep_pids=keep_pids,
            **common,
        )
    else:
        with progress(f"Making {len(cluster.nodes()):,} nodes", None):
            server.state.init_cluster(
                cluster, busy=busy, scenes=scenes, keep_pids=keep_pids, **common
            )
    for path, clone in zip(from_smi, clones, strict=True):
        for note in clone.notes:
            app.note(f"{path}: {note}" if from_smi[1:] else note)
    if keep_pids:
        app.note("warning: the pids shown may be those of other processes here. Do not kill them.")
    if is_lone:
        app.show(made, draw_server)
    else:
        show_cluster(app, server)


def define_cluster(
    preset: str | None,
    config: str | None,
    nodes: int | None,
    devices: int | None,
    seed: int,
    version: str | None,
) -> Cluster:
    if preset and (is_path(preset) or preset.strip().lower() in shipped_names("clusters")):
        config = locate("clusters", preset, "preset")
    if config is None:
        server = presets.load_preset(presets.DEFAULT_PRESET if preset is None else preset)
    elif is_cluster_file(document := Document.open(config)):
        if nodes or devices or version:
            message = "A cluster's file decides what --nodes, --devices and --driver-version would."
            raise click.UsageError(message)
        return read_cluster(document, seed)
    else:
        server = presets.read_server(document)
    server = replace(server, driver_version=version or server.driver_version)
    return Cluster.of(
        presets.define(replace(server, devices=devices or server.devices), seed), nodes or 1
    )


def _read_clone(path: str, seed: int, version: str | None) -> "Clone":
    from npucli.faces.clone import read_clone_file

    return read_clone_file(path, seed=seed, driver_version=version)


def _list_presets(app: App) -> None:
    found = [presets.load_preset(name) for name in shipped_names("servers")]
    rows = [(p.name, p.chip, p.devices, p.driver_version, p.description) for p in found]
    files = (Document.open(locate("clusters", n, "preset")) for n in shipped_names("clusters"))
    clusters = [(c.name, c.description) for c in (file.decode(ClusterFile) for file in files)]

    def render(_: object) -> None:
        from npucli.cli.render import draw, table

        draw(table(["Preset", "Chip", ">Devices", "Driver", "~Server"], rows))
        draw(table(["Preset", "~Cluster"], clusters))

    keys = ("name", "chip", "devices", "driver_version", "description")
    listed = {
        "presets": [dict(zip(keys, row, strict=True)) for row in rows],
        "clusters": [{"name": name, "description": text} for name, text in clusters],
    }
    app.show(listed, render)
