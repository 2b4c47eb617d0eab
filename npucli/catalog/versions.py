"""Driver, firmware and toolkit versions, and which go together."""

import re
from typing import Annotated

from msgspec import Meta, Struct

VERSION_PATTERN = r"^[0-9]{1,4}(\.[0-9A-Za-z]{1,8}){1,5}\Z"
Version = Annotated[str, Meta(pattern=VERSION_PATTERN, examples=["25.5.1"])]


def release_of(version: str) -> tuple[int, ...]:
    """The leading numbers, for ordering: `24.1.rc3` is of release (24, 1)."""
    return tuple(int(part) for part in re.findall(r"\d+", re.split("[A-Za-z]", version)[0]))


class DriverRange(Struct, frozen=True, kw_only=True):
    """A piece of software and the drivers that it works with."""

    version: Version
    oldest_driver: Version
    drivers_below: Version | None = None

    def accepts(self, driver_version: str) -> bool:
        release = release_of(driver_version)
        is_too_new = self.drivers_below is not None and release >= release_of(self.drivers_below)
        return release >= release_of(self.oldest_driver) and not is_too_new

    @property
    def drivers(self) -> str:
        end = f"to below {self.drivers_below}" if self.drivers_below else "on"
        return f"{self.oldest_driver} {end}"


class Software(Struct, frozen=True):
    toolkits: tuple[DriverRange, ...]


def check_version(version: str) -> str:
    from npucli.errors import BadInput

    if not re.match(VERSION_PATTERN, version.strip()):
        hint = "Write a version such as 25.5.1 or 24.1.rc3."
        raise BadInput("bad_version", f"{version!r} is not a version.", hint)
    return version.strip()


def load_toolkits() -> tuple[DriverRange, ...]:
    from npucli.catalog.shipped import shipped
    from npucli.catalog.toml import Document

    return Document.open(shipped("state", "software.toml")).decode(Software).toolkits
