"""Strings, and the counting of tokens. The AI CPU does this work."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from npucli.ops.costs import ai_cpu
from npucli.ops.declaration import Call, Unsupported, operator, require
from npucli.ops.rules import broadcast, from_data, predicate
from npucli.ops.tensors import BOOL, FLOAT32, INT64, Array, TensorType

# Ours: operations for each string, whose length a type does not tell.
_COST = ai_cpu(100)
_CASES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}


@operator("StringConcat", since=20, shape=broadcast, cost=_COST, strings=True)
def string_concat(x: Array, y: Array) -> Array:
    return np.asarray(x + y, object)


@operator("RegexFullMatch", since=20, shape=predicate, cost=_COST, strings=True)
def regex_full_match(x: Array, *, pattern: str) -> Array:
    """ONNX's patterns are RE2's, whose \\d and \\w are ASCII. Python lacks its named classes."""
    try:
        if "[:" in pattern:
            raise re.error("it has a POSIX class")
        compiled = re.compile(pattern, 0 if "(?i" in pattern else re.ASCII)
    except re.error as error:
        raise Unsupported(
            f"The device kernel cannot take the pattern {pattern!r}: {error}."
        ) from None
    return np.array([bool(compiled.fullmatch(text)) for text in x.flat], BOOL).reshape(x.shape)


@operator("StringSplit", since=20, shape=from_data, cost=_COST, strings=True)
def string_split(x: Array, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Array, Array]:
    parts = [text.split(delimiter or None, maxsplit) for text in x.flat]
    width = max(map(len, parts), default=0)
    padded = np.array([row + [""] * (width - len(row)) for row in parts], object)
    return padded.reshape(*x.shape, width), np.array([*map(len, parts)], INT64).reshape(x.shape)


@operator(
    "StringNormalizer",
    since=10,
    shape=from_data,
    cost=_COST,
    strings=True,
    only={"case_change_action": tuple(_CASES)},
)
def string_normalizer(
    x: Array,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Array:
    """Letters change case as Unicode says, whatever the locale."""
    require(x.ndim == 1 or x.shape[:-1] == (1,), "The input must be one row", list(x.shape))
    fold = str if is_case_sensitive else str.lower
    stops = set(map(fold, stopwords))
    kept = [_CASES[case_change_action](word) for word in x.flat if fold(word) not in stops]
    return np.array(kept or [""], object).reshape(*x.shape[:-1], -1)


def _counts_shape(call: Call) -> TensorType:
    require(
        call[0].ndim in (1, 2), "The input must be a row of tokens, or a batch of them", call[0]
    )
    return TensorType(FLOAT32, (*call[0].shape[:-1], max(call.attrs["ngram_indexes"]) + 1))


@operator(
    "TfIdfVectorizer",
    since=9,
    shape=_counts_shape,
    cost=_COST,
    strings=True,
    only={"mode": ("TF", "IDF", "TFIDF")},
)
def tf_idf(
    x: Array,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Array:
    """The pool lists the 1-grams, then the 2-grams and so on. `ngram_counts` are their starts."""
    pool = pool_strings or pool_int64s
    ends = [*ngram_counts[1:], len(pool)]
    grams = [
        tuple(pool[at : at + size])
        for size, (start, end) in enumerate(zip(ngram_counts, ends, strict=True), 1)
        for at in range(start, end, size)
    ]
    rows = np.atleast_2d(x).tolist()
    y = np.zeros((len(rows), max(ngram_indexes) + 1), FLOAT32)
    for row, counts in zip(rows, y, strict=True):
        found = Counter(
            tuple(row[at : at + size * step : step])
            for size in range(min_gram_length, max_gram_length + 1)
            for step in range(1, 2 + max_skip_count * (size > 1))
            for at in range(len(row) - (size - 1) * step)
        )
        counts[list(ngram_indexes)] = [found[gram] for gram in grams]
    y = np.minimum(y, 1) if mode == "IDF" else y
    if weights and mode != "TF":
        y *= np.array(weights, FLOAT32)
    return y.reshape(*x.shape[:-1], -1)
