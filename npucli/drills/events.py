"""What a drill writes in the journal."""

from npucli.store.journal import Command


class HintTaken(Command, frozen=True, tag="drill-hint"):
    pass


class Answered(Command, frozen=True, tag="drill-answer"):
    cause: str


class HostCommand(Command, frozen=True, tag="host-command"):
    """A program that was recorded, and not run."""
