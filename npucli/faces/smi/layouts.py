"""The layouts of the `info` table, and which one a chip and a driver print."""

from msgspec.structs import replace

from npucli.catalog.chips import Chip
from npucli.catalog.smi_layout import ProcessLayout, TableLayout
from npucli.catalog.versions import release_of
from npucli.faces.view import View

_PROCESS_TITLE = "| Process name             | Process memory(MB)      "

HBM = TableLayout(
    columns=(27, 15, 52),
    version_at=35,
    titles=(
        "| NPU   Name                | Health        "
        "| Power(W)    Temp(C)           Hugepages-Usage(page)|",
        "| Chip                      | Bus-Id        "
        "| AICore(%)   Memory-Usage(MB)  HBM-Usage(MB)        |",
    ),
    upper="| card:6 name:20 | health:14 | power:12 temp:18 pages_used:5 / pages:14 |",
    lower="| chip:26 | bus:14 | aicore:12 ddr_used:5 / ddr:11 hbm_used:5 / hbm:14 |",
    jointed=False,
    unmetered="-",
    processes=ProcessLayout(
        title=f"| NPU     Chip              | Process id    {_PROCESS_TITLE}|",
        row="| card:8 chip:18 | pid:14 | name:25 | memory:24 |",
    ),
)

WIDE = replace(
    HBM,
    columns=(27, 15, 70),
    version_at=46,
    titles=(
        "| NPU   Name                | Health        "
        "| Power(W)             Temp(C)                 Hugepages-Usage(page)   |",
        "| Chip                      | Bus-Id        "
        "| AICore(%)            Memory-Usage(MB)        HBM-Usage(MB)           |",
    ),
    upper="| card:6 name:20 | health:14 | power:21 temp:24 pages_used:5 / pages:17 |",
    lower="| chip:26 | bus:14 | aicore:21 ddr_used:5 / ddr:17 hbm_used:5 / hbm:17 |",
    processes=ProcessLayout(
        title="| NPU     Chip              | Process id    "
        "| Process name       | Process memory(MB)    | Process id in container |",
        row="| card:8 chip:18 | pid:14 | name:19 | memory:22 | container_pid:24 |",
    ),
)

NARROW_HBM = replace(
    HBM,
    columns=(22, 15, 52),
    titles=(HBM.titles[0].replace("Name     ", "Name"), HBM.titles[1].replace("Chip     ", "Chip")),
    upper=HBM.upper.replace("name:20", "name:15"),
    lower=HBM.lower.replace("chip:26", "chip:21"),
    processes=ProcessLayout(
        title=f"| NPU     Chip         | Process id    {_PROCESS_TITLE}|",
        row="| card:8 chip:13 | pid:14 | name:25 | memory:24 |",
    ),
)

HBM_20 = replace(
    NARROW_HBM,
    columns=(22, 15, 45),
    titles=(
        "| NPU   Name           | Health        | Power(W)   Temp(C)                          |",
        "| Chip                 | Bus-Id        | AICore(%)  Memory-Usage(MB)  HBM-Usage(MB)  |",
    ),
    upper="| card:6 name:15 | health:14 | power:11 temp:33 |",
    lower="| chip:21 | bus:14 | aicore:11 ddr_used:5 / ddr:11 hbm_used:5 / hbm:8 |",
    processes=None,
)

# The Ascend 950's have a column for the name, and no chip ids.
HBM_950 = TableLayout(
    columns=(8, 18, 15, 53),
    version_at=51,
    titles=(
        "| NPU ID | Name             | Health        "
        "| Power(W)    Temp(C)           Hugepages-Usage(page) |",
        "|        |                  | Bus-Id        "
        "| NPU Util(%) Memory-Usage(MB)  HBM-Usage(MB)         |",
    ),
    upper="| card:7 | name:17 | health:14 | power:12 temp:18 pages_used:6 / pages:14 |",
    lower="|:9 |:19 | bus:14 | aicore:12 ddr_used:5 / ddr:11 hbm_used:6 / hbm:14 |",
    processes=ProcessLayout(
        title=f"| NPU ID                    | Process id    {_PROCESS_TITLE} |",
        row="| card:26 | pid:14 | name:25 | memory:24 |",
        columns=(27, 15, 53),
    ),
)

WIDE_950 = replace(
    HBM_950,
    columns=(8, 18, 15, 70),
    card_columns=(27, 15, 70),
    titles=(
        "| NPU ID | Name             | Health        "
        "| Power(W)              Temp(C)                  Hugepages-Usage(page) |",
        "|        |                  | Bus-Id        "
        "| NPU Util(%)           Memory-Usage(MB)         HBM-Usage(MB)         |",
    ),
    upper="| card:7 | name:17 | health:14 | power:22 temp:25 pages_used:6 / pages:14 |",
    lower="|:9 |:19 | bus:14 | aicore:22 ddr_used:6 / ddr:17 hbm_used:6 / hbm:14 |",
    processes=ProcessLayout(
        title="| NPU ID                    | Process id    "
        "| Process name       | Process memory(MB)    | Process id in container |",
        row="| card:26 | pid:14 | name:19 | memory:22 | container_pid:24 |",
        columns=(27, 15, 70),
    ),
)

DDR = TableLayout(
    columns=(31, 17, 54),
    version_at=51,
    titles=(
        "| NPU     Name                  | Health          "
        "| Power(W)     Temp(C)           Hugepages-Usage(page) |",
        "| Chip    Device                | Bus-Id          "
        "| AICore(%)    Memory-Usage(MB)                        |",
    ),
    upper="| card:8 name:22 | health:16 | power:13 temp:18 pages_used:6 / pages:14 |",
    lower="| chip:8 device:22 | bus:16 | aicore:13 ddr_used:5 / ddr:33 |",
    processes=ProcessLayout(
        title=f"| NPU     Chip                  | Process id      {_PROCESS_TITLE}  |",
        row="| card:8 chip:22 | pid:16 | name:25 | memory:26 |",
    ),
)

DDR_22 = TableLayout(
    columns=(19, 17, 54),
    version_at=39,
    titles=(
        DDR.titles[0].replace("Name" + " " * 12, "Name"),
        DDR.titles[1].replace("Device" + " " * 12, "Device"),
    ),
    upper="| card:8 name:10 | health:16 | power:13 temp:18 pages_used:5 / pages:15 |",
    lower="| chip:8 device:10 | bus:16 | aicore:13 ddr_used:5 / ddr:33 |",
)

DDR_21 = TableLayout(
    columns=(19, 17, 62),
    version_at=39,
    titles=(
        "| NPU     Name      | Health          "
        "| Power(W)          Temp(C)              Hugepages-Usage(page) |",
        "| Chip    Device    | Bus-Id          "
        "| AICore(%)         Memory-Usage(MB)                           |",
    ),
    upper="| card:8 name:10 | health:16 | power:18 temp:15 pages_used:8 / pages:18 |",
    lower="| chip:8 device:10 | bus:16 | aicore:18 ddr_used:5 / ddr:36 |",
)

DDR_20 = TableLayout(
    columns=(19, 17, 40),
    version_at=39,
    titles=(
        "| NPU     Name      | Health          | Power(W)          Temp(C)              |",
        "| Chip    Device    | Bus-Id          | AICore(%)         Memory-Usage(MB)     |",
    ),
    upper="| card:8 name:10 | health:16 | power:18 temp:21 |",
    lower="| chip:8 device:10 | bus:16 | aicore:18 ddr_used:5 / ddr:14 |",
)


def with_physical_ids(layout: TableLayout) -> TableLayout:
    """The form for cards of two chips."""
    width = layout.columns[0] - 1
    return replace(
        layout,
        titles=(layout.titles[0], layout.titles[1].replace("Chip        ", "Chip  Phy-ID")),
        lower=layout.lower.replace(f"chip:{width}", f"chip:6 physical_id:{width - 6}"),
    )


def usual_layout(chip: Chip, driver_version: str) -> TableLayout:
    release, version = release_of(driver_version), driver_version.lower()
    if chip.family == "950":
        return HBM_950 if release[:2] == (25, 7) else WIDE_950
    if chip.memory.kind == "DDR":
        if chip.family == "310B":
            return replace(DDR, unmetered="0.0", processes=None)
        if release >= (22, 0, 4):
            return DDR if release >= (23,) else replace(DDR, processes=None)
        return DDR_22 if release >= (22,) else DDR_21 if release >= (21, 0, 4) else DDR_20
    if release < (21, 0, 4):
        layout = HBM_20
    elif release < (23,):
        layout = replace(NARROW_HBM, processes=None)
    elif version.startswith("23.0.rc1"):
        layout = NARROW_HBM
    else:
        # The builds that led up to 26.0.rc1 still had the narrower table.
        layout = WIDE if release >= (26,) and not version.startswith("26.0.rc1.b") else HBM
    return with_physical_ids(layout) if chip.board.chips_per_card > 1 else layout


def layout_of(view: View) -> TableLayout:
    """A cloned server keeps its host's layout until it gets another driver."""
    definition = view.definition
    if definition.table and view.driver_version == definition.driver_version:
        return definition.table
    return usual_layout(definition.chip, view.driver_version)
