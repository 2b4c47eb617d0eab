"""The shape of the table that `npu-smi info` prints, as a cloned server stores it.

A row is written as its cells, such as `| card:6 name:20 |`: a field with the width that it is
padded to on the right, or a mark (`|`, `/`), whose width is two unless it is given.
"""

from msgspec import Struct


class ProcessLayout(Struct, frozen=True, kw_only=True):
    title: str
    row: str
    # What stands between the processes of one card's chips, if anything.
    chip_rule: str | None = None
    # The widths between the joints of its rules, where they are not those of the chips' part.
    columns: tuple[int, ...] | None = None
    # The host printed no such part, so it appears only when there is a process to list.
    only_when_busy: bool = False


class TableLayout(Struct, frozen=True, kw_only=True):
    # The widths between the joints of a rule.
    columns: tuple[int, ...]
    # Where `Version:` starts in the banner.
    version_at: int
    titles: tuple[str, str]
    # The two rows of a chip.
    upper: str
    lower: str
    # Whether the rule between the chips of a card has joints.
    jointed: bool = True
    # The widths between the joints of the rule that ends a card, where they are not `columns`.
    card_columns: tuple[int, ...] | None = None
    # What stands for the power of a chip that has no meter.
    unmetered: str = "NA"
    # By device and field: what the host printed for a chip that did not answer. It stands only
    # while the chip here does not.
    unanswered: dict[int, dict[str, str]] = {}
    processes: ProcessLayout | None = None
    # npu-smi's own version, where it is not the driver's.
    tool_version: str | None = None
