"""A request's body, read as an operation's arguments."""

from typing import Any

import msgspec

from npucli.errors import BadInput, suggest
from npucli.host.reading import decode_text
from npucli.server import wire
from npucli.server.operation import Operation


def read_arguments(operation: Operation, body: bytes) -> dict[str, Any]:
    form = wire.form_of(operation)
    try:
        text = decode_text(body, "The request's body")
    except BadInput:
        raise _not_json("it is no text") from None
    try:
        request = msgspec.json.decode(text if text.strip() else "{}", type=form.request)
        # Records inside it would pass over a key that they do not know.
        if text.count("{") > 1:
            _refuse_unknown_keys(msgspec.json.decode(text), request, "$")
    except msgspec.ValidationError as error:
        problem, names = str(error)[:300], list(form.signature.parameters)
        near = suggest(problem.split("`")[1], names) if "unknown field" in problem else ""
        raise _invalid(
            problem, f"{near}This route takes: {', '.join(names) or 'nothing'}."
        ) from None
    except (ValueError, RecursionError) as error:
        raise _not_json(error) from None
    return msgspec.structs.asdict(request)


def _refuse_unknown_keys(sent: Any, read: Any, where: str) -> None:
    if isinstance(read, msgspec.Struct) and isinstance(sent, dict):
        names = dict(zip(read.__struct_encode_fields__, read.__struct_fields__, strict=True))
        for key, value in sent.items():
            if key in names:
                _refuse_unknown_keys(value, getattr(read, names[key]), f"{where}.{key}")
            elif key != read.__struct_config__.tag_field:
                hint = f"{suggest(key[:80], names)}The keys there are: {', '.join(names)}."
                raise _invalid(f"Object contains unknown field `{key[:80]}` - at `{where}`", hint)
    elif isinstance(read, list | tuple) and isinstance(sent, list):
        for place, pair in enumerate(zip(sent, read, strict=False)):
            _refuse_unknown_keys(*pair, f"{where}[{place}]")


def _not_json(reason: object) -> BadInput:
    message = f"The request's body is not JSON: {reason}."
    return BadInput("bad_request", message, "Send one JSON object, in UTF-8.")


def _invalid(problem: str, hint: str) -> BadInput:
    return BadInput("bad_request", f"The request is not valid: {problem}.", hint)
