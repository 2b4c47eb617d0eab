"""One node as a transaction sees it. Each of its documents is read when first needed."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TypeVar

from npucli.catalog.servers import Definition
from npucli.driver.device import Driver
from npucli.driver.state import Hardware
from npucli.errors import NotReady
from npucli.node import addressing, selection
from npucli.node.selection import Which
from npucli.node.state import Chassis, Workshop
from npucli.node.system import System
from npucli.sip.manager import Sip
from npucli.store.documents import WORLD
from npucli.store.journal import Event
from npucli.store.nodes import NodeRow, NodeState
from npucli.store.tables import Tables

T = TypeVar("T")


def definition_key(group: int) -> str:
    return f"definition/{group}"


class Node:
    def __init__(
        self, tables: Tables, row: NodeRow, now_us: Callable[[], int], actor: str | None
    ) -> None:
        self.tables = tables
        self.number, self.name = row.number, row.name
        self.definition = tables.documents.constant(WORLD, definition_key(row.group), Definition)
        self._now_us = now_us
        self._actor = actor

    def document(self, key: str, kind: type[T]) -> T:
        """One of this node's documents. What is changed in it is saved with the transaction."""
        return self.tables.documents.get(self.number, key, kind)

    @cached_property
    def driver(self) -> Driver:
        hardware = self.document("hardware", Hardware)
        return Driver(self.definition, self.number, hardware, self.tables.nodes.count == 1)

    @cached_property
    def sip(self) -> Sip:
        return Sip(self.number, self.definition, lambda: self.driver, self.tables, self._now_us)

    @cached_property
    def chassis(self) -> Chassis:
        return self.document("chassis", Chassis)

    @cached_property
    def system(self) -> System:
        return self.document("system", System)

    @cached_property
    def workshop(self) -> Workshop:
        return self.document("workshop", Workshop)

    @property
    def now_us(self) -> int:
        return self._now_us()

    @property
    def state(self) -> NodeState:
        if self.chassis.is_off:
            return "off"
        return "rebooting" if (self.chassis.boots_us or 0) > self.now_us else "up"

    def require_up(self) -> None:
        if self.state != "up":
            hint = "Wait for it, or switch it on."
            raise NotReady("node_down", f"{self.name} is {self.state}.", hint)

    def record(self, event: Event, devices: Iterable[int], message: str) -> None:
        """Write in the journal. A command is the caller's."""
        actor = self._actor if event.journal_kind == "command" else None
        self.tables.journal.append(self.now_us, event, self.number, devices, message, actor=actor)

    def port_settings(self, device: int) -> dict[str, str]:
        return addressing.planned(self.number, device) | self.driver.link(device).settings

    def has_link(self, device: int) -> bool:
        """Whether the leaf sees the chip's port."""
        is_there = not self.chassis.is_off and self.driver.is_on_bus(device)
        return is_there and self.driver.link(device).rate > 0

    @property
    def takes_jobs(self) -> bool:
        """As a whole. Each of its devices may still refuse them."""
        is_open = self.state == "up" and self.chassis.cordon is None
        return is_open and self.system.missing_for_jobs is None

    def listed_address(self, device: int) -> str:
        """The port's address as the rank table has it."""
        return self.system.rank_table.get(
            device, addressing.planned(self.number, device)["address"]
        )

    def select(self, which: Which) -> list[int]:
        return selection.select(self.definition, which)

    def select_one(self, which: Which) -> int:
        return selection.select_one(self.definition, which)
