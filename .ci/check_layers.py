"""Fail if an import points up the list of layers. Imports inside functions count."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = [
    "cli",
    "daemon",
    "drills",
    "faces",
    "llm",
    "profiler",
    "runtime",
    "compiler",
    "ops",
    "server",
    "sip",
    "driver",
    "interconnect",
    "store",
    "catalog",
    "host",
]
# Modules that every layer may use, and that use none.
FOUNDATIONS = {"errors", "units", "chance", "text", "state", "firmware"}
# sip sees symptoms alone, and the runtime reaches a device through the server alone.
FORBIDDEN = {
    "sip": ("npucli.driver.defects",),
    "runtime": ("npucli.driver.defects", "npucli.driver.device", "npucli.store"),
}


def rank(name: str) -> int:
    """Anything else at the package's top, such as its public names, stands above all layers."""
    return LAYERS.index(name) if name in LAYERS else len(LAYERS) if name in FOUNDATIONS else -1


def imports(path: Path, package: tuple[str, ...]) -> Iterator[tuple[int, str]]:
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else ()
            module = ".".join([*base, *filter(None, [node.module])])
            yield from ((node.lineno, f"{module}.{alias.name}") for alias in node.names)


def violations(root: Path) -> Iterator[str]:
    for path in sorted((root / "npucli").rglob("*.py")):
        parts = path.relative_to(root).with_suffix("").parts
        for line, name in imports(path, parts[:-1]):
            top, _, rest = name.partition(".")
            target = rest.partition(".")[0]
            if top != "npucli" or target in ("", "__version__"):
                continue
            if rank(target) < rank(parts[1]) or name.startswith(FORBIDDEN.get(parts[1], ())):
                yield f"{path.relative_to(root)}:{line}: {parts[1]} may not import {name}"


if __name__ == "__main__":
    found = list(violations(Path(sys.argv[1] if len(sys.argv) > 1 else ".")))
    print("\n".join(found) or "Imports point down.")
    sys.exit(bool(found))
