"""Versions of the driver, firmware, toolkit, torch_npu and PyTorch, and which go together."""

import re
from functools import cache, lru_cache
from typing import Annotated

from msgspec import Meta, Struct

from npucli.errors import BadInput, suggest

VERSION_PATTERN = r"^[0-9]{1,4}(\.[0-9A-Za-z]{1,8}){1,5}\Z"
Version = Annotated[str, Meta(pattern=VERSION_PATTERN, examples=["25.5.1"])]


@lru_cache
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
    # By toolkit, the releases built for it.
    torch_npu: dict[str, tuple[str, ...]]

    def toolkit_for(self, torch_npu: str) -> str:
        known = {release: kit for kit, releases in self.torch_npu.items() for release in releases}
        if torch_npu not in known:
            hint = f"{suggest(torch_npu, known)}Known: {', '.join(known)}."
            raise BadInput("bad_version", f"There is no torch_npu {torch_npu}.", hint)
        return known[torch_npu]


def torch_for(torch_npu: str) -> str:
    return ".".join(torch_npu.split(".")[:3])


class TorchStack(Struct, frozen=True, kw_only=True):
    """The toolkit, torch_npu and PyTorch that a node has."""

    toolkit: str
    torch_npu: str
    torch: str
    # The toolkit that this torch_npu was built for.
    built_for: str
    # Whether anyone has installed a torch_npu or a PyTorch since the node was made.
    changed: bool

    @property
    def torch_fits(self) -> bool:
        return self.torch == torch_for(self.torch_npu)

    @property
    def toolkit_fits(self) -> bool:
        """A newer toolkit keeps the kernels of an older one."""
        return release_of(self.toolkit) >= release_of(self.built_for)


def check_version(version: str) -> str:
    if not re.match(VERSION_PATTERN, version.strip()):
        hint = "Write a version such as 25.5.1 or 24.1.rc3."
        raise BadInput("bad_version", f"{version!r} is not a version.", hint)
    return version.strip()


@cache
def load_software() -> Software:
    from npucli.catalog.toml import read_shipped

    return read_shipped("software.toml", Software)
