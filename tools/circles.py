"""A contract for import-linter: no circle between modules, even through a name in a string.

Its own graph already has the imports in function bodies and under TYPE_CHECKING.
"""

import ast
from collections.abc import Collection, Iterator
from graphlib import CycleError, TopologicalSorter
from importlib.util import find_spec
from pathlib import Path

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, output


class NoCircles(Contract):
    def check(self, graph: ImportGraph, verbose: bool, **options: object) -> ContractCheck:
        modules = graph.modules
        imports = {
            module: {*graph.find_modules_directly_imported_by(module), *_named(module, modules)}
            - {module}
            for module in sorted(modules)
        }
        circles = list(_circles(imports))
        return ContractCheck(kept=not circles, metadata={"circles": circles})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for circle in check.metadata["circles"]:
            output.print_error(" -> ".join(circle), bold=False)


def _circles(imports: dict[str, set[str]]) -> Iterator[list[str]]:
    """Each is cut once it is found, so that the next can be."""
    while True:
        try:
            TopologicalSorter(imports).prepare()
            return
        except CycleError as error:
            circle = error.args[1][::-1]
            yield circle
            imports[circle[0]].remove(circle[1])


def _named(module: str, modules: Collection[str]) -> Iterator[str]:
    """The modules in its strings: "a.b", "b.c:name" within its own package, or any f"a.{b}"."""
    path = _source_of(module)
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and "." in node.value:
            name, colon, _ = node.value.partition(":")
            if name.endswith(".") and name.count(".") > 1:
                yield from (other for other in modules if other.rpartition(".")[0] == name[:-1])
            yield from {name, *[f"{package}.{name}"] * bool(colon)}.intersection(modules)


def _source_of(module: str) -> Path:
    """Found without importing anything, since some modules need an optional package."""
    root, *parts = module.split(".")
    spec = find_spec(root)
    assert spec and spec.origin
    path = Path(spec.origin).parent.joinpath(*parts)
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
