"""The people on call where no script is: they take a failed node out, and put it back.

The rates that chaos draws from count the faults that a site's checks found. So the crew learns of
each at its next check, though only on which node it is.
"""

from heapq import heappop, heappush

from npucli.drills.chaos.fault_mix import Strike
from npucli.node import repairs
from npucli.node.node import Node
from npucli.server import cordoning
from npucli.server.events import Rebooted
from npucli.sip import admission
from npucli.units import MINUTE, SECOND
from npucli.world import mending, tickets
from npucli.world.simulation import Simulation

# As often as Meta's clusters check their nodes (arXiv 2410.21680).
CHECK_EVERY_US = 5 * MINUTE
# A node that fails its check after a repair is left to cool for so long, and then twice as long.
_FIRST_PAUSE_US = 5 * MINUTE
_REASON = "it failed a health check"


class Crew:
    def __init__(self, world: Simulation, start_us: int) -> None:
        self._world, self._start_us = world, start_us
        # When to look at which node, and whether it has failed anew.
        self._agenda: list[tuple[int, int, bool]] = []
        # By node: when its replayed faults are over; when its boot is; and its failed checks since.
        self._recorded_ends: dict[int, list[tuple[int, int]]] = {}
        self._boots_us: dict[int, int] = {}
        self._pauses: dict[int, tuple[int, int]] = {}

    def expect(self, strike: Strike) -> None:
        """A record's times are those at which the node left and came back."""
        time_us = self._start_us + strike.time_us
        if strike.end_us is None:
            time_us += -time_us % CHECK_EVERY_US
        else:
            end_us = max(self._start_us + strike.end_us, time_us + SECOND)
            self._recorded_ends.setdefault(strike.node, []).append((time_us, end_us))
            heappush(self._agenda, (end_us, strike.node, False))
        heappush(self._agenda, (time_us, strike.node, True))

    def work_until(self, stop_us: int) -> None:
        world = self._world
        while self._agenda and self._agenda[0][0] <= stop_us:
            time_us, number, has_failed = heappop(self._agenda)
            world.run_until(time_us)
            if has_failed:
                self._take_out(world.touch(number))
            if (next_us := self._tend(world.node(number))) is not None:
                heappush(self._agenda, (next_us, number, False))
            world.settle()

    def _take_out(self, node: Node) -> None:
        self._boots_us.pop(node.number, None)
        self._pauses.pop(node.number, None)
        if node.chassis.cordon is None:
            cordoning.drain(self._world, node, _REASON)
        is_expected = any(t.state != "working" for t in tickets.unclosed(self._world, node.number))
        if node.number not in self._recorded_ends and not is_expected:
            tickets.open_ticket(self._world, node.number, None, _REASON)

    def _tend(self, node: Node) -> int | None:
        """Take a node's next step back to service, and say when to look again."""
        world, number, now_us = self._world, node.number, node.now_us
        spans = self._recorded_ends.get(number, ())
        pauses, paused_until_us = self._pauses.get(number, (0, 0))
        is_recorded_out = any(start_us <= now_us < end_us for start_us, end_us in spans)
        is_busy = now_us < max(self._boots_us.get(number, 0), paused_until_us)
        if node.chassis.cordon is None or is_recorded_out or is_busy:
            return None
        if unclosed := tickets.unclosed(world, number):
            return min((ticket.due_us for ticket in unclosed if ticket.due_us), default=None)
        world.touch(number)
        if self._boots_us.pop(number, None) is None:
            # A record's end has the boot in it.
            self._boots_us[number] = self._renew(node, SECOND if spans else repairs.REBOOT_US)
            return self._boots_us[number]
        if any(admission.job_refusal(node.sip, device) for device in node.select(None)):
            self._pauses[number] = pauses + 1, now_us + (_FIRST_PAUSE_US << pauses)
            return self._pauses[number][1]
        cordoning.uncordon(node)
        return None

    def _renew(self, node: Node, boot_us: int) -> int:
        """Install a node's software afresh and start it, and say when it is up."""
        mending.reinstall(self._world, node)
        self._world.settle()
        for record in self._world.touch(node.number).sip.devices:
            record.isolation, record.watches, record.due_us = None, [], None
        node.record(Rebooted(), node.select(None), "rebooted")
        return max(repairs.begin_boot(node, boot_us), node.now_us + SECOND)
