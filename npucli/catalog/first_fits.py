"""The timing figures that the first release shipped, by which what it stored is recognised."""

from functools import cache
from typing import Any

from npucli.catalog.shipped import shipped
from npucli.catalog.toml import Document


@cache
def first_fits() -> dict[str, dict[str, Any]]:
    """Each `[timing]`, by the name of a chip that has its successor."""
    columns = dict(Document.open(shipped("state", "first-fits.toml")).table)
    chips = columns.pop("chips")
    return {chip: {key: row[n] for key, row in columns.items()} for n, chip in enumerate(chips)}
