"""Which of a model's matrices a module's name stands for, as quantisers write it."""

import re
from typing import NamedTuple

from npucli.catalog.architectures.blocks import Matrix, Role

_FEED_FORWARD = r"(mlp|feed_forward|ffn|block_sparse_moe)\W*$"
# By the words in a name. The first match counts.
_ROLES: tuple[tuple[str, Role], ...] = (
    (r"norm|embed|router|vis(ion|ual)|audio|projector|mtp|conv|index|patch|merger", "fixed"),
    (r"gate\W*$|in_proj_(a|b|ba)\b|bias|a_log|eh_proj|shared_head|\bhc_|\bw[tp]e\b|\bln_", "fixed"),
    (r"shared_expert|shared_mlp|latent_proj", "shared"),
    (r"experts", "experts"),
    (r"linear_attn|mamba|mixer(?!\.([qkvo]|qkv|up|down)_proj)", "recurrent"),
    (r"attn|attention|\b([qkvo]|qkv)_proj", "attention"),
    (rf"mlp|feed_forward|(up|gate|down)_proj|{_FEED_FORWARD}", "dense"),
)
# An engine multiplies by the parts of one product at once, so they have one form.
_PRODUCTS = (
    (r"\b(q_a|kv_a)_proj", ("down",)),
    (r"\bkv_b_proj", ("key_value",)),
    (r"\b([qkv]|qkv|q_b)_proj|w_pack|query_key_value", ("qkv", "query")),
    (r"\b(o|out)_proj|attention\.dense\b", ("output",)),
    (r"\b(up|gate|gate_up)_proj|\bw[13]\b|h_to_4h", ("up",)),
    (r"\bdown_proj|\bw2\b|4h_to_h", ("down",)),
    (r"\bin_proj", ("input",)),
)
_HEAD = re.compile(r"(lm_head|output_layer|^head|^output)\W*$")
# A number, or a pattern of numbers such as [0-2] or (0|61).
_LAYERS = re.compile(r"layers\\?\.(?=[\d\[(])((?:[\d|()\[\]?:+-]|\\d){1,400})")


class Place(NamedTuple):
    """None is any."""

    layer: int | None
    role: Role | None
    product: str | None


HEAD = Place(None, "fixed", "head")


def places_around(matrix: Matrix, layer: int | None) -> list[Place]:
    """Those that hold a matrix, the narrowest first."""
    product = matrix.name.removeprefix(f"{matrix.role}_")
    within = ((matrix.role, product), (matrix.role, None), (None, None))
    return [Place(where, *each) for where in (layer, None) for each in within]


def places_named(name: str, layers: int, *, experts_beside: bool) -> list[Place] | None:
    """None if the name is not understood. Norms, routers and other towers have no place."""
    numbers, name = _layers(name := name.lower(), layers), name.replace("\\", "")
    if _HEAD.search(name):
        return [HEAD]
    role = next((role for words, role in _ROLES if re.search(words, name)), None)
    if role == "fixed":
        return []
    if role is None:
        is_whole_layer = re.search(r"layers\.[\d(\[][^a-ce-z]*$", name)
        return [Place(n, None, None) for n in numbers] if is_whole_layer else None
    roles: list[Role] = [role]
    if role == "dense" and re.search(_FEED_FORWARD, name) and not experts_beside:
        roles += ["shared", "experts"]
    if role == "attention" and not re.search("self_at|_proj", name):
        roles += ["recurrent"]  # A pattern for any attention takes in the linear kind.
    alternatives = "|" in _LAYERS.sub("", name)
    named = [each for words, products in _PRODUCTS if re.search(words, name) for each in products]
    products = named if named and not alternatives else [None]
    return [Place(n, each, product) for n in numbers for each in roles for product in products]


def _layers(name: str, layers: int) -> list[int | None]:
    if not (found := _LAYERS.search(name)):
        return [None]
    if found[1].isdecimal():
        return [int(found[1])]
    try:
        return [number for number in range(layers) if re.fullmatch(found[1], str(number))]
    except re.error:
        return [None]
