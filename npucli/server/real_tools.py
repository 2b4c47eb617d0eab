"""Hiding what only a simulator can tell. A real node gives symptoms, and no cure."""

from typing import Any

from npucli.errors import StateError
from npucli.server.operation import Operation
from npucli.server.records import rewritten

WHERE_TO_LOOK = "Read npu-smi, dmesg and the jobs' logs."
_ADVICE = ("advice", "next_step")


def refuse_verdict(operation: Operation) -> None:
    if operation.title == "health verdict":
        message = "A real node has no `npu health`, and --real-tools hides it."
        raise StateError("forbidden", message, WHERE_TO_LOOK)


def without_advice(result: Any) -> Any:
    return rewritten(result, _ADVICE, lambda advice: type(advice)())
