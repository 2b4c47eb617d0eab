"""Who asks, and what they may do."""

from enum import IntEnum

from msgspec import Struct


class Role(IntEnum):
    """Each role may do what those before it may."""

    READER = 1
    OPERATOR = 2
    # Runs the exercise: injects faults, moves the clock, takes snapshots and sees hidden causes.
    DIRECTOR = 3


class Caller(Struct, frozen=True, kw_only=True):
    """Who asks. By default, whoever can open the state file."""

    # Named in the journal.
    name: str | None = None
    role: Role = Role.DIRECTOR
    # A drill makes an operator of everyone but its own engine and a director with a token.
    knows_drill: bool = False
    # On another host, perhaps: its pids mean nothing here, and its jobs are virtual.
    is_remote: bool = False
    # A scrape or a stream, with no person behind each read.
    is_watching: bool = False
    # Its work began on the user's own server, so a drill that has started since does not divert it.
    stays_home: bool = False
