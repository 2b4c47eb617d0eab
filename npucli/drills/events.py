"""What a drill writes in the journal."""

from npucli.store.journal import Command


class HintTaken(Command, frozen=True, tag="drill-hint"):
    pass


class Answered(Command, frozen=True, tag="drill-answer"):
    cause: str
    place: str | None = None
