"""MindCluster's names for a node's chips, and the addresses that we give its pods."""

from npucli.catalog.chips import Chip
from npucli.catalog.topology import Topology
from npucli.node.node import Node
from npucli.store.documents import WORLD

# What the plugin writes when the driver cannot be asked for a super pod.
NO_SUPER_POD = -2
_KINDS = {"310": "Ascend310", "310B": "Ascend310", "310P": "Ascend310P", "950": "npu"}
RESOURCES = tuple(f"huawei.com/{kind}" for kind in dict.fromkeys([*_KINDS.values(), "Ascend910"]))


def kind_of(chip: Chip) -> str:
    return _KINDS.get(chip.family, "Ascend910")


def resource_of(node: Node) -> str:
    return f"huawei.com/{kind_of(node.definition.chip)}"


def chip_name(node: Node, device: int) -> str:
    return f"{kind_of(node.definition.chip)}-{node.definition.slots[device].physical_id}"


def listed(node: Node, devices: list[int] | tuple[int, ...]) -> str:
    """Sorted as text, as the real lists are: `-10` comes before `-2`."""
    return ",".join(sorted(chip_name(node, device) for device in devices))


def named_in(node: Node, text: str) -> list[int]:
    names = {name.strip() for name in text.split(",")}
    return [slot.id for slot in node.definition.slots if chip_name(node, slot.id) in names]


def super_pod_of(node: Node) -> tuple[int, int]:
    """Its id, and the node's index in it."""
    size = node.tables.documents.constant(WORLD, "topology", Topology).nodes_per_pod
    return divmod(node.number, size) if size > 1 else (NO_SUPER_POD, NO_SUPER_POD)


def super_device_id(node: Node, device: int) -> int:
    """It differs for each chip of a super pod. How it is made is ours."""
    index = super_pod_of(node)[1]
    return 0 if index == NO_SUPER_POD else index << 22 | node.definition.slots[device].physical_id


def pod_address(node: int, place: int) -> str:
    """In a reserved range, which no network routes."""
    return "241.{}.{}.{}".format(*divmod(node, 256), place)
