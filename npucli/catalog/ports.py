"""The settings that a chip's network port has, and the values that each can take."""

_ADDRESSES = ("address", "gateway", "netdetect")
_NUMBERS = {"mtu": range(68, 9703), "tls": range(2), "roce_port": range(65536)}
_CHOICES = {"fec": ("rs", "no")}
KEYS = (*_ADDRESSES, "netmask", *_NUMBERS, *_CHOICES)


def refusal(setting: tuple[str, str]) -> str | None:
    key, value = setting
    return None if _is_valid(key, value) else f"{value!r} is no {key} of a port"


def _is_valid(key: str, value: str) -> bool:
    from ipaddress import IPv4Address, IPv4Network

    try:
        if key in _ADDRESSES:
            return str(IPv4Address(value)) == value
        if key == "netmask":
            return str(IPv4Network(f"0.0.0.0/{value}").netmask) == value
        if key in _NUMBERS:
            return str(int(value)) == value and int(value) in _NUMBERS[key]
    except ValueError:
        return False
    return value in _CHOICES.get(key, ())
