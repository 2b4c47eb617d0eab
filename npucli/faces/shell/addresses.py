"""The nodes' addresses on the management network, which are ours."""

_PER_SUBNET = 250


def node_address(number: int) -> str:
    subnet, host = divmod(number, _PER_SUBNET)
    return f"10.0.{subnet}.{host + 1}"
