"""Results and errors as HTTP replies."""

import logging
from collections.abc import Callable
from http import HTTPStatus

import msgspec
from msgspec import Struct

from npucli.errors import BadInput, Exit, NpuError, StateError
from npucli.server.records import Failure
from npucli.server.wire import Refusal
from npucli.store.snapshots import BadSnapshot

log = logging.getLogger("npucli.daemon")

_STATUS_OF_CODE = {
    "token_needed": HTTPStatus.UNAUTHORIZED,
    "bad_token": HTTPStatus.UNAUTHORIZED,
    "forbidden": HTTPStatus.FORBIDDEN,
    "unknown_route": HTTPStatus.NOT_FOUND,
    "bad_method": HTTPStatus.METHOD_NOT_ALLOWED,
    "body_too_large": HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    "bad_content_type": HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
    "internal_error": HTTPStatus.INTERNAL_SERVER_ERROR,
}
_STATUS_OF_EXIT = {
    Exit.BAD_INPUT: HTTPStatus.BAD_REQUEST,
    Exit.NOT_FOUND: HTTPStatus.NOT_FOUND,
    Exit.STATE: HTTPStatus.SERVICE_UNAVAILABLE,
}


class Reply(Struct, frozen=True):
    status: int
    body: bytes


def success(record: object) -> Reply:
    return Reply(HTTPStatus.OK, msgspec.json.encode(record))


def failure(error: Exception) -> Reply:
    known = as_ours(error)
    status = _STATUS_OF_CODE.get(known.code) or _STATUS_OF_EXIT.get(known.exit_code)
    if isinstance(known, BadSnapshot):
        status = HTTPStatus.BAD_REQUEST
    # A message may quote a header or a path that is not UTF-8.
    known.message = known.message.encode(errors="backslashreplace").decode()
    return Reply(status or HTTPStatus.CONFLICT, msgspec.json.encode(Refusal(Failure.of(known))))


def as_ours(error: Exception) -> NpuError:
    if isinstance(error, NpuError):
        return error
    if isinstance(error, OverflowError):
        return BadInput("bad_value", "A number in the request is too large.", "Give a smaller one.")
    log.error("A request failed.", exc_info=error)
    hint = "This is a defect in npu. The daemon's standard error has the details."
    return StateError("internal_error", f"The daemon failed: {type(error).__name__}.", hint)


def attempt(work: Callable[[], object]) -> Reply:
    """The reply to an operation, whether it returns or is refused."""
    try:
        return success({"result": work()})
    except NpuError as error:
        return failure(error)
