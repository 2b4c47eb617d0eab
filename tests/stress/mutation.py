"""Seeded damage to bytes, and to the values of a document."""

import re

ODD = [
    0,
    -1,
    1,
    2,
    3,
    63,
    2**31,
    2**53,
    2**63 - 1,
    1e308,
    1e-320,
    0.5,
    -1.0,
    0.0,
    True,
    {},
    [],
    [0, 0],
    [-1],
]
ODD += ["", " ", "\0", "é" * 300, "../x", "[red]\x1b[2J", "0", "1e9", "9999999d", "99999T", ["x"]]
# Away from a terminal click strips colours and cursor moves, but not a window's title.
ODD += ["\x1b]0;x\x07"]
_JUNK = [b"", b"\0", b"\xff", b"\n", b" ", b"|", b"-", b"[", b"]", b",", b".", b"NA", b"\x1b["]
_JUNK += ["²".encode(), "１".encode(), "卡".encode("gbk"), b"9" * 30, b"9" * 5000, b"0", b"nan"]


def spoil(value, chance, odd=ODD):
    """A copy with one odd value somewhere inside."""
    if isinstance(value, list | tuple) and value and chance.random() < 0.9:
        at = chance.randrange(len(value))
        return [*value[:at], spoil(value[at], chance, odd), *value[at + 1 :]]
    if isinstance(value, dict) and value and chance.random() < 0.95:
        key = chance.choice(sorted(value))
        return value | {key: spoil(value[key], chance, odd)}
    # Most keep their type, to get past the check of types.
    alike = [each for each in odd if type(each) is type(value)]
    return chance.choice(alike if alike and chance.random() < 0.8 else odd)


def damage(data, chance):
    """A copy with a few numbers or spans replaced, dropped or repeated."""
    for _ in range(chance.randint(1, 3)):
        numbers = [found.span() for found in re.finditer(rb"[0-9]+", data)]
        start = chance.randint(0, len(data))
        end = start + chance.choice([0, 1, 3, 40, 400])
        if numbers and chance.random() < 0.5:
            start, end = chance.choice(numbers)
        filling = data[start:end] * 2 if chance.random() < 0.2 else chance.choice(_JUNK)
        data = data[:start] + filling + data[end:]
    return data


def spoiled(document, chance):
    """As `spoil`, and still a table."""
    key = chance.choice(sorted(document))
    return document | {key: spoil(document[key], chance)}
