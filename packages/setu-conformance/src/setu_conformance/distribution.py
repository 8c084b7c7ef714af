"""The checks for an installed distribution of plugins."""

from __future__ import annotations

import ast
import re
import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata, util
from pathlib import Path
from typing import ClassVar

import setu
import setu.host
from setu_conformance.suite import Suite

# Setu's own dependencies may load more of themselves; a plugin's drivers may not.
_LIST_IMPORTS = """
import sys, importlib, setu
def loaded(): return {name.partition(".")[0] for name in sys.modules}
before = loaded() | {"annotated_types", "typing_inspection", "typing_extensions"}
before |= {"setu_sql", "lazy_loader"}  # a SQL dialect builds on them
for module in sys.argv[1:]: importlib.import_module(module)
print(*sorted(n for n in loaded() - before - sys.stdlib_module_names if not n.startswith("_")))
"""


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _imported(file: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


class DistributionTests(Suite):
    """Set `distribution` to the name under which it is installed."""

    distribution: ClassVar[str]

    @classmethod
    def _adopt(cls) -> bool:
        return hasattr(cls, "distribution")

    def _modules(self) -> list[str]:
        entries = metadata.distribution(self.distribution).entry_points.select(group="setu")
        assert entries, 'declare an entry point under [project.entry-points."setu"]'
        return [entry.module for entry in entries]

    def _packages(self) -> set[str]:
        return {module.partition(".")[0] for module in self._modules()}

    def _owns(self, origin: setu.host.Origin) -> bool:
        return _normal(origin.distribution) == _normal(self.distribution)

    def test_it_loads_and_offers_something(self) -> None:
        registry = setu.Registry.discover()
        origins = [*map(registry.origin, registry.specs()), *(o for _, o in registry.templates)]
        assert not [each.reason for each in registry.failures if self._owns(each.origin)]
        assert any(map(self._owns, origins)), "its hooks return no spec and no template"

    def test_it_declares_the_core_and_the_extras_it_names(self) -> None:
        found, registry = metadata.distribution(self.distribution), setu.Registry.discover()
        required = (re.split(r"[^\w.-]", line)[0] for line in found.requires or ())
        assert "setu-core" in map(_normal, required)
        named = {s.extra for s in registry.specs() if s.extra and self._owns(registry.origin(s))}
        assert set(map(_normal, named)) <= set(found.metadata.get_all("Provides-Extra") or ())

    def test_loading_it_imports_no_driver(self) -> None:
        command = [sys.executable, "-c", _LIST_IMPORTS, *self._modules()]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        plugins = {each.module.partition(".")[0] for each in metadata.entry_points(group="setu")}
        drivers = set(done.stdout.split()) - self._packages() - plugins  # it may build on another
        assert not drivers, 'import these when used, or give `create` as "module:name"'

    def test_it_imports_only_public_names_of_setu(self) -> None:
        files: list[Path] = []
        for spec in filter(None, map(util.find_spec, self._packages())):
            folders = spec.submodule_search_locations or ()
            files += [f for d in folders for f in Path(d).rglob("*.py")] or [Path(str(spec.origin))]
        private = [
            f"{file.name}: {name}"
            for file in files
            for name in _imported(file)
            if name.startswith("setu.") and name.removeprefix("setu.") not in setu.__all__
        ]
        assert not private, "import setu, and use setu.NAME"

    def test_its_templates_are_described(self) -> None:
        templates = [t for t, origin in setu.Registry.discover().templates if self._owns(origin)]
        assert len({template.name for template in templates}) == len(templates)
        assert all(t.name and t.description.strip() and t.document.strip() for t in templates)
