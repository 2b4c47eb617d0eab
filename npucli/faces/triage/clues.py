"""A clue is one code or message, with what it means. All of decoding's sources end in this form."""

import re
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from npucli.catalog.event_ids import is_event_id
from npucli.catalog.events import Event, carried_id, load_catalogue
from npucli.catalog.log_messages import load_messages
from npucli.catalog.software_codes import Kind, find_software_code, kinds
from npucli.server.operations.errors import ErrorInfo, describe
from npucli.sip import decoding

UNKNOWN_ADVICE = (
    "We cannot say what it means or how serious it is. Decode the whole log, and read the device's"
    " health (`npu-smi info`; here, `npu health`)."
)
# Cores raise these for a faulty kernel as well as for a fault of their own.
_EITHER_BLAME = ("_TIMEOUT", "_BUS_ERROR", "_BAD_INPUT")


class Clue(Struct, frozen=True, kw_only=True):
    text: str
    family: str
    name: str
    description: str
    advice: str
    known: bool
    kind_name: str
    # Of an event or a status word. Its severity and handling may be mere assumptions.
    event: ErrorInfo | None = None
    has_severity: bool = False

    @property
    def kind(self) -> Kind:
        return kinds()[self.kind_name]

    @property
    def is_code(self) -> bool:
        return self.family != "message"


def read_code(text: str) -> Clue | None:
    """A code or a name that stands alone. None if the text cannot be one."""
    text = text.strip()
    if event := decoding.find_event(text):
        return event_clue(event)
    if clue := software_clue(text):
        return clue
    if (word := decoding.parse_word(text)) is not None:
        return _word_clue(text, word)
    value = decoding.parse_code(text)
    if value is not None and is_event_id(value):
        return event_id_clue(value)
    if value is not None or re.fullmatch(r"[-A-Za-z]{1,4}[0-9]{1,12}", text):
        return unknown_clue(text)
    return None


def event_clue(event: Event) -> Clue:
    info = describe(decoding.decode_word(event.word))
    return Clue(
        text=info.event_id or event.name,
        family="event",
        name=info.name,
        description=info.description,
        advice=info.advice,
        known=True,
        kind_name=_event_kind(event),
        event=info,
        has_severity=event.is_described,
    )


def _event_kind(event: Event) -> str:
    if event.handling in ("NotHandleFault", "SubHealthFault"):
        return "notice" if event.severity == 0 and not event.advice else "minor-event"
    if event.source == "ai_core" and event.name.endswith(_EITHER_BLAME):
        return "unclear-event"
    if not event.is_described and event.handling in ("RestartRequest", "RestartBusiness"):
        return "unclear-event"
    return "device-event"


@lru_cache(maxsize=1024)
def event_id_clue(event_id: int) -> Clue:
    if event := load_catalogue().by_id(event_id):
        return replace(event_clue(event), text=f"0x{event_id:08X}")
    return _unknown_event(describe(decoding.decode_event_id(event_id)), "event")


def _word_clue(text: str, word: int) -> Clue:
    catalogue, info = load_catalogue(), describe(decoding.decode_word(word))
    event = catalogue.by_id(carried) if (carried := carried_id(word)) else catalogue.by_word(word)
    clue = event_clue(event) if event else _unknown_event(info, "status-word")
    advice = info.advice if event else clue.advice
    return replace(clue, text=text, event=info, advice=advice, has_severity=True)


def _unknown_event(info: ErrorInfo, family: str) -> Clue:
    return Clue(
        text=info.event_id or info.name,
        family=family,
        name=info.name,
        description=info.description,
        advice=UNKNOWN_ADVICE,
        known=False,
        kind_name="unknown-event",
        event=info,
    )


def software_clue(text: str) -> Clue | None:
    code = find_software_code(text)
    if code is None:
        return None
    return Clue(
        text=code.code,
        family=code.family,
        name=code.name,
        description=code.description,
        advice=kinds()[code.kind].advice if code.known else UNKNOWN_ADVICE,
        known=code.known,
        kind_name=code.kind,
    )


def unknown_clue(text: str) -> Clue:
    description = "It is no event id, status word or software code that we know."
    if re.fullmatch("(?i)0x[0-9a-f]{1,7}", text):
        description += " An AI Core prints its own error code in this form, with words after it."
    return Clue(
        text=text,
        family="unknown",
        name=f"UNKNOWN_{text}",
        description=description,
        advice=UNKNOWN_ADVICE,
        known=False,
        kind_name="internal",
    )


def core_register_clue(text: str) -> Clue:
    return Clue(
        text=text,
        family="ai-core",
        name="CORE_ERROR_CODE",
        description="The core's own error code. The log puts it in words after `errorStr`.",
        advice=kinds()["core-fault"].advice,
        known=True,
        kind_name="wrapper",
    )


def message_clue(name: str, mark: str, *, is_mild: bool) -> Clue:
    """`is_mild` is for a line that is logged as a warning, or less."""
    message = load_messages()[name]
    return Clue(
        text=mark,
        family="message",
        name=name,
        description=message.words,
        advice=message.advice or kinds()[message.kind].advice,
        known=True,
        kind_name="notice" if is_mild and message.survivable else message.kind,
    )


def exception_clue(name: str) -> Clue:
    return Clue(
        text=name,
        family="message",
        name="PROGRAM_EXCEPTION",
        description=f"The program raised {name}, with no code of the NPU's.",
        advice=kinds()["program"].advice,
        known=False,
        kind_name="program",
    )


UNEXPLAINED = Clue(
    text="[ERROR]",
    family="message",
    name="UNKNOWN_ERROR",
    description="The log has an error line with no code or message that we know.",
    advice=UNKNOWN_ADVICE,
    known=False,
    kind_name="wrapper",
)
NOTHING = Clue(
    text="",
    family="message",
    name="UNKNOWN",
    description="No code or message that we know was found. The cause of any failure is unknown.",
    advice=(
        "Decode the other ranks' logs, the plogs in ~/ascend/log and the host's dmesg, and read the"
        " devices' health (`npu-smi info`; here, `npu health`)."
    ),
    known=False,
    kind_name="notice",
)
