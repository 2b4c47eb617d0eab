"""A user's own requests, from CSV or JSON lines, as the public traces of LLM services have them."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from msgspec import structs

from npucli.errors import BadInput
from npucli.host.reading import read_text
from npucli.llm.serving.cache import Segment
from npucli.llm.serving.engine import Request
from npucli.llm.serving.load import MAX_REQUESTS
from npucli.profiler.calibration.table import MAX_TABLE_BYTES, read_cells

# Names, without case and punctuation: ours first, then Mooncake's, Azure's, BurstGPT's and others.
_PROMPT = ("prompttokens", "inputlength", "contexttokens", "requesttokens", "inputtokens")
_OUTPUT = ("outputtokens", "outputlength", "generatedtokens", "responsetokens", "completiontokens")
_TIME_UNITS_US = {"times": 1e6, "timems": 1e3, "timestampms": 1e3, "time": 1e6, "timestamp": 1e6}
# Mooncake's traces count milliseconds, and name each stretch of so many tokens of a prompt.
_MOONCAKE_KEY, _MOONCAKE_TOKENS = "inputlength", 512
_MAX_TOKENS = 1 << 24
_COUNT = re.compile(r"[0-9]+(\.0+|(\.[0-9]+)?[eE]\+?[0-9]+)?")
# As seconds since 1970 this is the year 5138, so a larger time counts milliseconds.
_MOST_SECONDS = 1e11
_EXPECTED = "Each request needs time_s, prompt_tokens and output_tokens."


def _json_rows(path: str) -> Iterator[tuple[int, Mapping[str, Any]]]:
    for line, text in enumerate(read_text(path, MAX_TABLE_BYTES).split("\n"), 1):
        try:
            fields = json.loads(text) if text.strip() else {}
        except (ValueError, RecursionError):
            fields = None
        if not isinstance(fields, dict):
            raise BadInput("bad_trace", f"{path}, line {line}: this is no JSON object.", _EXPECTED)
        if fields:
            yield line, {re.sub("[^a-z0-9]", "", key.lower()): fields[key] for key in fields}


def _tokens(row: Mapping[str, Any], names: tuple[str, ...], what: str) -> int:
    text = str(next((row[name] for name in names if name in row), ""))
    if not _COUNT.fullmatch(text) or float(text) > _MAX_TOKENS or float(text) % 1:
        raise ValueError(f"{what} is {text[:40]!r}, not a count" if text else f"{what} is missing")
    return int(float(text))


def _time_us(row: Mapping[str, Any]) -> float:
    if (name := next((name for name in _TIME_UNITS_US if name in row), None)) is None:
        raise ValueError("time_s is missing")
    text = str(row[name])
    if re.match(r"[0-9]{4}-", text):
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1e6
    if not re.fullmatch(r"[0-9.e+-]+", text, re.IGNORECASE) or not math.isfinite(float(text)):
        raise ValueError(f"{text[:40]!r} is neither a number nor an ISO 8601 time")
    counts_ms = name == "timestamp" and (_MOONCAKE_KEY in row or float(text) > _MOST_SECONDS)
    return float(text) * (1e3 if counts_ms else _TIME_UNITS_US[name])


def _request(row: Mapping[str, Any]) -> Request:
    prompt, output = _tokens(row, _PROMPT, "prompt_tokens"), _tokens(row, _OUTPUT, "output_tokens")
    prefix: tuple[Segment, ...] = ()
    if isinstance(ids := row.get("hashids"), list):
        whole = enumerate(ids[: prompt // _MOONCAKE_TOKENS])
        prefix = tuple(Segment((place, str(key)), _MOONCAKE_TOKENS) for place, key in whole)
    elif row.get("prefixid") not in (None, ""):
        tokens = min(_tokens(row, ("prefixtokens",), "prefix_tokens"), prompt)
        prefix = (Segment(str(row["prefixid"]), tokens),)
    return Request(prompt, output, _time_us(row), prefix)


def read_trace(path: str) -> tuple[list[Request], int]:
    """The requests in order of time from the first, and how many had no prompt or no output."""
    is_json = path.lower().endswith((".jsonl", ".json", ".ndjson"))
    requests = []
    for line, row in _json_rows(path) if is_json else read_cells(path):
        try:
            requests.append(_request(row))
        except ValueError as error:
            raise BadInput("bad_trace", f"{path}, line {line}: {error}.", _EXPECTED) from None
        if len(requests) > MAX_REQUESTS:
            message = f"{path} has more than {MAX_REQUESTS:,} requests."
            raise BadInput("bad_trace", message, "Cut out the busiest hours.")
    served = [each for each in requests if each.prompt_tokens and each.output_tokens]
    if not served:
        raise BadInput("bad_trace", f"{path} holds no requests.", _EXPECTED)
    served.sort(key=lambda each: each.arrival_us)
    start_us = served[0].arrival_us
    moved = [structs.replace(each, arrival_us=each.arrival_us - start_us) for each in served]
    return moved, len(requests) - len(served)
