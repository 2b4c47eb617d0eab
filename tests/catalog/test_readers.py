"""The readers of what users type: the same result however it was saved, and never a crash."""

import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npucli import units
from npucli.catalog import images
from npucli.catalog.chips import load_chip
from npucli.catalog.faults import load_fault
from npucli.catalog.presets import define, load_preset
from npucli.cli.options import parse_numbers
from npucli.errors import BadInput, NpuError
from npucli.host.reading import MAX_TEXT_BYTES
from tests.support import ROOT

READERS = {
    "state/servers/310p3-duo.toml": lambda path: define(load_preset(path)),
    "state/chips/310P3.toml": load_chip,
    "state/faults/overheat.toml": load_fault,
    "firmware/microcode-bf16-1.0.0.toml": images.pack,
}
SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "upper-case keys": lambda text: re.sub(
        r"(?m)^[\w\[\].]+", lambda key: key[0].upper(), text
    ).encode(),
    "blanks": lambda text: re.sub(r"(?m)^(.*)$", r"  \1 \t", text).encode(),
}
VALUES = [
    "0",
    "-1",
    "1e308",
    "nan",
    "9" * 30,
    '""',
    '"x"',
    '"0"',
    "[]",
    "[[]]",
    "{}",
    "true",
    "1979-05-27",
    '"\\u0000/"',
]


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("sample", READERS)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, sample, form):
    (tmp_path / "saved.toml").write_bytes(SAVED_AS[form]((ROOT / sample).read_text()))
    assert READERS[sample](str(tmp_path / "saved.toml")) == READERS[sample](str(ROOT / sample))


@pytest.mark.parametrize("sample", READERS)
@settings(max_examples=120)
@given(data=st.data())
def test_a_mangled_file_is_read_or_refused(tmp_path, sample, data):
    text = (ROOT / sample).read_text()
    places = list(re.finditer(r'(?<== )("[^"]*"|[\w.]+)|\w+(?= =)|\n', text))
    place = data.draw(st.sampled_from(places))
    inserted = data.draw(st.sampled_from(VALUES) | st.text(max_size=5))
    (tmp_path / "mangled.toml").write_text(text[: place.start()] + inserted + text[place.end() :])
    try:
        READERS[sample](str(tmp_path / "mangled.toml"))
    except NpuError as error:
        assert error.message and error.hint


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (b"#" * (MAX_TEXT_BYTES + 1), "file_too_large"),
        (b'name = "\xe9"', "bad_encoding"),
        (b"a = " + b"[" * 9999, "bad_config"),
    ],
    ids=["large", "latin-1", "deep"],
)
def test_limits(tmp_path, data, code):
    (tmp_path / "file.toml").write_bytes(data)
    with pytest.raises(BadInput) as refusal:
        load_preset(str(tmp_path / "file.toml"))
    assert refusal.value.code == code


@settings(max_examples=400)
@given(st.text(max_size=30) | st.text("0123456789.,-: xXeEgGiBdhmsTZ+_", max_size=30))
def test_a_typed_value_is_read_or_refused(text):
    for parse in (
        units.parse_size,
        units.parse_duration,
        units.parse_time,
        parse_numbers,
    ):
        with suppress(BadInput):
            assert parse(text) is not None


@given(st.integers(0, units.MAX_DURATION_US))
def test_durations_and_times_read_back(microseconds):
    assert units.parse_duration(units.format_duration(microseconds)) == microseconds
    assert units.parse_time(units.format_time(microseconds)) == microseconds // 1000 * 1000


def test_the_shipped_images_are_their_manifests_packed():
    manifests = sorted((ROOT / "firmware").glob("*.toml"))
    assert len(manifests) == len(images.shipped_images()) > 3
    for manifest in manifests:
        assert manifest.with_suffix(".img").read_bytes() == images.pack(str(manifest))
