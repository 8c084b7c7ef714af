import re
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGES = sorted(each.parent.name for each in ROOT.glob("packages/*/src/*/py.typed"))


@pytest.mark.parametrize("module", [*PACKAGES, "setu_pipelines.hooks", "setu_server.hooks"])
def test_each_public_name_can_be_imported(module):
    imported = {}
    exec(f"from {module} import *", imported)
    assert sorted(imported.keys() - {"__builtins__"}) == sorted(import_module(module).__all__)


def test_the_docs_import_only_public_names():
    pages = "\n".join(page.read_text("utf-8") for page in ROOT.glob("docs/**/*.md"))
    found = re.findall(rf"^from ((?:{'|'.join(PACKAGES)})\b\S*) import (.+)", pages, re.M)
    assert found
    for module, names in found:
        package, _, inner = module.partition(".")
        assert not inner or inner in import_module(package).__all__, module
        assert set(names.split(", ")) <= set(import_module(module).__all__)
