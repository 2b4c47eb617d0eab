"""The version in a stored file's header."""

from npucli.errors import BadInput, Layer, NpuError


def refuse_newer(
    origin: str,
    found: int,
    newest: int,
    *,
    refusal: type[NpuError] = BadInput,
    code: str = "newer_format",
    layer: Layer | None = None,
    hint: str = "Upgrade npu.",
) -> None:
    """Refuse a file that a later release wrote, before anything else in it is read."""
    if found > newest:
        message = f"{origin} has the newer format {found}, and this npu reads up to {newest}."
        raise refusal(code, message, hint, layer=layer)
