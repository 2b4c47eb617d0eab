"""The vocabulary of faults: what one can do to a device, and what can cure it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from npucli.catalog.runtime_codes import DRV_INTERNAL_ERROR

Remedy = Literal[
    "request", "restart", "reset", "reboot", "mount", "none",
    # Parts: of a device, of a node, and those that many nodes share.
    "fan", "link", "optic", "supply", "card", "board", "switch", "cooling", "power", "storage",
    # Commands that put software or a setting right.
    "balance", "clean", "driver", "kill", "port", "rank-table", "service", "toolkit",
]  # fmt: skip
# The remedies that take somebody's hands.
PARTS: tuple[Remedy, ...] = (
    "fan", "link", "optic", "supply", "card", "board", "switch", "cooling", "power", "storage",
)  # fmt: skip
PCIE_LANES = 16
# What becomes of tasks. `retry`: the running one fails and can be repeated. `die`, `hang`: the
# running ones do. `fail`: the running ones die, and so do new ones until the fault is cured.
Tasks = Literal["run", "retry", "die", "hang", "fail"]
Need = Literal["hbm", "ddr", "network", "hccs"]
Share = Annotated[float, Meta(ge=0, le=1)]
Span = Annotated[int, Meta(ge=1_000_000)]

# Each remedy does the work of these too.
INCLUDES: dict[Remedy, tuple[Remedy, ...]] = {
    "restart": ("request",),
    "reset": ("restart", "request"),
    "reboot": ("reset", "restart", "request"),
    "card": ("reboot", "reset", "restart", "request"),
}


class Effects(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a defect does to the hardware while it lasts."""

    # Catalogue events, by name, that stay active.
    raises: tuple[str, ...] = ()
    tasks: Tasks = "run"
    acl_code: int = DRV_INTERNAL_ERROR
    # Errors in memory: ones that ECC corrects, ones that it only detects, or cells that it misses.
    memory: Literal["single-bit", "double-bit", "silent"] | None = None
    bad_core: bool = False
    # Worse cooling, as a multiple of the usual rise over the inlet air or as where an idle chip
    # settles; and hotter inlet air.
    heat_factor: Annotated[float, Meta(ge=1, le=100)] = 1.0
    idle_settles_c: Annotated[float, Meta(ge=0, le=300)] | None = None
    inlet_rise_c: Annotated[float, Meta(ge=0, le=100)] = 0.0
    # The supply gives out when the chip draws over this share of the way from idle to full power.
    supply_limit: Share | None = None
    # The share of the link's bandwidth that is left.
    link_rate: Share = 1.0
    # The link drops for about `flap_down` after about `flap_up`, over and over.
    flap_up_us: Span | None = None
    flap_down_us: Span = 10_000_000
    # Those are of the RoCE port. This is what is left of the links to the node's other chips.
    hccs_rate: Share = 1.0
    # Of what the port's rate would carry, the share that gets through; and the reasons it can have.
    port_goodput: Annotated[float, Meta(gt=0, le=1)] = 1.0
    dims_light: bool = False
    sends_pauses: bool = False
    hears_pauses: bool = False
    pcie_lanes: Annotated[int, Meta(ge=1, le=PCIE_LANES)] = PCIE_LANES
    # The share of its speed that the chip has left, with no sensor to show it.
    compute_rate: Annotated[float, Meta(gt=0, le=1)] = 1.0
    # Long work comes out as NaN. The tests of one chip are too short to meet it.
    makes_nan: bool = False
    off_bus: bool = False
    unmounted: bool = False
    queries_fail: bool = False
    # In wall time.
    query_delay_us: Annotated[int, Meta(ge=0, le=60_000_000)] = 0
    # How long npu-smi and libdcmi block when they ask about the device, in wall time.
    tools_hang_us: Annotated[int, Meta(ge=0, le=86_400_000_000)] = 0
    fails_loads: bool = False
