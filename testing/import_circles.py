"""Fails if modules, or folders, of a package import each other in a circle: `nox -s imports`.

Imports inside functions, under TYPE_CHECKING and in the stub of a lazy module all count.
import-linter's `acyclic_siblings` would miss the stubs, and any circle through an `__init__`.
"""

import ast
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from importlib.util import find_spec, resolve_name
from pathlib import Path

import grimp

Imports = dict[str, set[str]]


def imports_of(package: str) -> Imports:
    """For each module of the package, those of the package that it imports."""
    graph = grimp.build_graph(package, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    spec = find_spec(package)
    assert spec is not None
    folder = Path(str(spec.origin)).parent
    for stub in folder.rglob("*.pyi"):
        parent = ".".join(stub.parent.relative_to(folder.parent).parts)
        module = parent if stub.stem == "__init__" else f"{parent}.{stub.stem}"
        imports.setdefault(module, set())  # a compiled module has only its stub
        for node in ast.walk(ast.parse(stub.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), parent)
                names = (f"{base}.{each.name}" for each in node.names)
                imports[module] |= {n if n in imports else base for n in names} & imports.keys()
    return imports


def between_siblings(imports: Imports) -> Imports:
    """Each import, as one between the files or folders at which its two paths part."""
    siblings: Imports = {}
    for importer, modules in imports.items():
        for imported in modules:
            one, other = importer.split("."), imported.split(".")
            pairs = enumerate(zip(one, other, strict=False), 1)
            if depth := next((n for n, (a, b) in pairs if a != b), None):
                siblings.setdefault(".".join(one[:depth]), set()).add(".".join(other[:depth]))
    return siblings


def circles(imports: Imports) -> Iterator[str]:
    left = {name: sorted(modules - {name}) for name, modules in sorted(imports.items())}
    while True:
        try:
            TopologicalSorter(left).prepare()
            return
        except CycleError as error:
            circle = error.args[1][::-1]
            left[circle[-2]].remove(circle[-1])
            yield " -> ".join(circle)


def circles_in(package: str) -> list[str]:
    imports = imports_of(package)
    return sorted({*circles(imports), *circles(between_siblings(imports))})


if __name__ == "__main__":
    found = [circle for package in sys.argv[1:] for circle in circles_in(package)]
    sys.exit("\n".join(["These import each other in a circle:", *found]) if found else 0)
