"""Making a world from its definition."""

from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from npucli.catalog.clusters import Cluster
from npucli.catalog.firmware import Image
from npucli.catalog.images import default_images
from npucli.catalog.presets import define, load_preset
from npucli.catalog.servers import Definition
from npucli.driver import defects
from npucli.driver.device import new_hardware
from npucli.node.node import Node, definition_key
from npucli.sip import lifecycle
from npucli.store.database import Database
from npucli.store.documents import WORLD
from npucli.store.nodes import NodeRow
from npucli.store.tables import Tables
from npucli.text import counted
from npucli.world import jobs
from npucli.world.clock import Clock, Mode
from npucli.world.events import Made
from npucli.world.simulation import Simulation
from npucli.world.state import JobSpec
from npucli.world.world import World

# So many nodes are in memory at once.
_NODES_AT_ONCE = 100


def build(
    database: Database,
    cluster: Cluster,
    *,
    clock_mode: Mode = "real",
    cold: bool = False,
    busy: bool = False,
    actor: str | None = None,
) -> Simulation:
    """Inside a write of an empty database: nodes with their devices discovered."""
    rows = cluster_rows(cluster)
    definitions = [group.definition for group in cluster.groups]
    images = [[] if cold else default_images(d.chip, d.driver_version) for d in definitions]
    world = Simulation(Tables(database), actor)
    world.documents.put(WORLD, "clock", Clock.start(clock_mode))
    for number, definition in enumerate(definitions):
        world.documents.put(WORLD, definition_key(number), definition)
    world.documents.put(WORLD, "name", cluster.name)
    world.documents.put(WORLD, "topology", cluster.topology)
    world.record(Made(), f"made the {_described(cluster)}")
    while some := list(islice(rows, _NODES_AT_ONCE)):
        nodes = [_add_node(world, row, images[row.group]) for row in some]
        for node in nodes if busy else ():
            for spec in busy_jobs(node.definition):
                jobs.start(world, replace(spec, name=f"{spec.name}.{node.name}"), [node.number])
        world.settle()
        if busy:
            warm_up(world, nodes)
        world.save()
        world = Simulation(Tables(database), actor)
    return world


def cluster_rows(cluster: Cluster) -> Iterator[NodeRow]:
    names = ((name, place) for place, group in enumerate(cluster.names()) for name in group)
    return (NodeRow(number, name, group) for number, (name, group) in enumerate(names))


def _described(cluster: Cluster) -> str:
    first, count = cluster.groups[0].definition, len(cluster.nodes())
    if count == 1:
        return f"server {first.name}: {len(first.slots)} x {first.chip.name}"
    return f"cluster {cluster.name}: {counted(count, 'node')}"


def _add_node(world: World, row: NodeRow, images: list[Image]) -> Node:
    world.tables.nodes.put(row)
    node = world.touch(row.number)
    hardware = new_hardware(node.definition, row.number, world.now_us)
    world.documents.put(row.number, "hardware", hardware)
    world.documents.put(row.number, "management", lifecycle.new_management(node.definition))
    for slot in node.definition.slots:
        node.sip.memory.lay_out(slot.id)
        defects.flash(node.driver, slot.id, images)
        node.sip.devices[slot.id].state = "ready" if images else "discovered"
    return node


def warm_up(world: Simulation, nodes: list[Node]) -> None:
    """Bring the chips to the temperatures of work that has run for long."""
    for node in nodes:
        defects.settle_heat(world.touch(node.number).driver, world.now_us)
    world.settle()


def create_default(database: Database) -> None:
    """Make the default server, unless another process has just done so."""
    cluster = Cluster.of(define(load_preset()))
    with database.write():
        if not database.holds_server():
            build(database, cluster)


def busy_jobs(definition: Definition) -> list[JobSpec]:
    """A typical mix that uses every device: half train, a quarter fine-tune, the rest serve."""
    devices = tuple(slot.id for slot in definition.slots)
    half, three_quarters = max(1, len(devices) // 2), max(1, len(devices) * 3 // 4)
    specs = [
        JobSpec(name="pretrain", devices=devices[:half]),
        JobSpec(name="finetune", devices=devices[half:three_quarters], load_percent=75),
        *(
            JobSpec(name=f"serve-{number}", kind="infer", devices=(device,), steps_per_s=40)
            for number, device in enumerate(devices[three_quarters:])
        ),
    ]
    return [spec for spec in specs if spec.devices]
