"""The parts of the manual that are made from the help. `python -m tools.manual` writes them."""

from tools.manual import man_pages, reference


def files() -> dict[str, str]:
    """Their texts, by path in the checkout."""
    pages = {f"man/{name}": text for name, text in man_pages.pages().items()}
    return pages | {"docs/reference.md": reference.page()}
