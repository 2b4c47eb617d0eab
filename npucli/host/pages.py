"""A report as one HTML page, which fetches nothing and in which users' text stays text."""

import base64
import hashlib
from collections.abc import Sequence
from pathlib import Path

import jinja2

from npucli.text import plain
from npucli.version import __version__


def render_page(
    template: Path, *, shared: Path | None = None, scripts: Sequence[str] = (), **values: object
) -> bytes:
    """Fill a Jinja template that extends `base.html`. `page.css` and its scripts lie beside it.

    `shared` is a folder with more templates, and with a `page.css` that comes first.
    """
    folders = [template.parent] if shared is None else [shared, template.parent]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([*folders, Path(__file__).parent]),
        autoescape=True,
        finalize=_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    style = "\n".join((folder / "page.css").read_text(encoding="utf-8") for folder in folders)
    script = "\n".join(template.with_name(name).read_text(encoding="utf-8") for name in scripts)
    # The browser runs our script alone.
    policy = f"default-src 'none'; script-src '{_digest(script)}'; style-src '{_digest(style)}'"
    page = environment.get_template(template.name)
    return page.render(
        values, version=__version__, policy=policy, style=style, script=script
    ).encode()


def _printable(value: object) -> object:
    is_text = isinstance(value, str) and not hasattr(value, "__html__")
    return plain(str(value), lines=True) if is_text else value


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
