"""A port's settings: as hccn_tool takes them, and as /etc/hccn.conf keeps them."""

import re
from collections.abc import Sequence

from npucli.errors import BadInput
from npucli.faces.console import Console
from npucli.faces.ports import settings_of
from npucli.faces.view import View

PATH = "/etc/hccn.conf"
# For each option, the words that it takes and the setting behind each.
SETTERS = {
    "-ip": {"address": "address", "netmask": "netmask"},
    "-gateway": {"gateway": "gateway"},
    "-netdetect": {"address": "netdetect"},
    "-mtu": {"size": "mtu"},
    "-tls": {"enable": "tls"},
    "-fec": {"encoding": "fec"},
    "-udp": {"port": "roce_port"},
}
_SAVED = ("address", "netmask", "netdetect", "gateway", "roce_port")


def values_of(option: str, words: Sequence[str]) -> dict[str, str]:
    known = SETTERS[option]
    if len(words) != 2 * len(known) or {*words[::2]} != {*known}:
        usage = " ".join(f"{word} <value>" for word in known)
        raise BadInput("bad_usage", f"Usage: hccn_tool -i <devid> {option} -s {usage}", "Mend it.")
    return {known[word]: value for word, value in zip(words[::2], words[1::2], strict=True)}


def text_of(view: View) -> str:
    """Each chip's address, and whatever else has been set. A chip that is lost keeps its lines."""
    lines = []
    for chip in view.all_chips:
        settings = settings_of(chip)
        keys = (key for key in _SAVED if key in ("address", "netmask", *chip.access.port_settings))
        lines += [f"{key}_{chip.device.physical_id}={settings[key]}\n" for key in keys]
    return "".join(lines)


def read(console: Console) -> dict[int, dict[str, str]]:
    """By physical id. Outside a sandbox there is no such file, and the settings stay."""
    try:
        text = console.read_file(PATH).decode(errors="replace")
    except OSError:
        return {}
    saved: dict[int, dict[str, str]] = {}
    for key, chip, value in re.findall(rf"^({'|'.join(_SAVED)})_(\d{{1,4}})=(\S*)", text, re.M):
        saved.setdefault(int(chip), {})[key] = value
    return saved
