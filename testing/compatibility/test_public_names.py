import re
from importlib import import_module

import pytest

from compatibility.breaks import ROOT, main, public_modules, section, unannounced

PACKAGES = sorted(each.parent.name for each in ROOT.glob("packages/*/src/*/py.typed"))


@pytest.mark.parametrize("module", sorted({*PACKAGES, *public_modules(ROOT)}))
def test_each_public_name_can_be_imported(module):
    imported = {}
    exec(f"from {module} import *", imported)
    assert sorted(imported.keys() - {"__builtins__"}) == sorted(import_module(module).__all__)


@pytest.fixture
def pages():
    return "\n".join(page.read_text("utf-8") for page in ROOT.glob("docs/**/*.md"))


def test_the_docs_import_only_public_names(pages):
    found = re.findall(rf"^from ((?:{'|'.join(PACKAGES)})\b\S*) import (.+)", pages, re.M)
    assert found
    for module, names in found:
        package, _, inner = module.partition(".")
        assert not inner or inner in import_module(package).__all__, module
        assert set(names.split(", ")) <= set(import_module(module).__all__)


def test_the_docs_and_the_changelog_show_only_names_that_exist(pages):
    new_names = re.findall(r"(?m)^\|[^|]*(.*)", section(ROOT / "CHANGELOG.md", "Python names"))
    text = pages + "".join(new_names)
    found = set(re.findall(r"(?<![\w./\"-])(setu(?:\.host)?)\.(\w+)(?![\w.]*[\"/])", text))
    assert ("setu.host", "expected_rows") in found
    others = {"host", "plugins", "pipelines", "server"}  # and the entry-point groups
    others |= {"columns", "SCOPE"}  # properties of an Iceberg table
    assert not {f"{m}.{n}" for m, n in found if n not in {*import_module(m).__all__, *others}}


def test_the_files_that_show_the_public_names_exist():
    shown_in = [each for paths in public_modules(ROOT).values() for each in paths]
    assert "reference/plugins.md" in shown_in
    assert [each for each in shown_in if not (ROOT / "docs" / each).exists()] == []


def test_the_changelog_names_each_break_since_the_release(release_tree):
    assert unannounced(release_tree, ROOT) == []


SOURCE = """
from typing import Protocol
__all__ = ["Reader", "Result", "copy", "internal"]
class Result: ...
class Reader(Protocol):
    def read(self, size: int) -> None: ...
def copy(source, mode=None, tuning=None) -> Result: ...
def internal(): ...
"""


def tree(root, source, changelog=""):
    files = {
        "packages/acme/src/acme/__init__.py": source,
        "docs/compatibility.md": "## The public API\n| `acme` | all | [guide](guide.md#top) |\n",
        "docs/guide.md": "`acme.copy(source, mode='append')` takes a `Reader`. It is internal.",
        "CHANGELOG.md": f"`copy`\n#### Python names\n{changelog}",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        ("copy", "move", ["acme.copy is no longer exported"]),
        ('"copy", ', "", ["acme.copy is no longer exported"]),
        ("Result", "Outcome", ["acme.Result is no longer exported"]),
        ("mode=None", "how=None", ["acme.copy(mode): parameter was removed"]),
        ("def read", "def fetch", ["acme.Reader.read: public object was removed"]),
        ("int)", "int, at)", ["acme.Reader.read(at): parameter was added as required"]),
        ("internal", "hidden", []),
        (", tuning=None", "", []),
    ],
)
def test_only_a_change_to_what_the_docs_show_is_a_break(tmp_path, old, new, found):
    before, now = tree(tmp_path / "a", SOURCE), tree(tmp_path / "b", SOURCE.replace(old, new))
    assert unannounced(before, now) == found


def test_only_a_new_row_with_the_old_name_announces_a_break(tmp_path):
    row, renamed = "| `acme.copy` | `acme.move` |\n", SOURCE.replace("copy", "move")
    before, now = tree(tmp_path / "a", SOURCE), tree(tmp_path / "b", renamed, row)
    assert unannounced(before, now) == []
    assert unannounced(before, tree(tmp_path / "c", renamed, "| `acme.move` | `acme.copy` |\n"))
    assert unannounced(tree(tmp_path / "d", SOURCE, row), now)


def test_a_commit_that_the_clone_lacks_is_explained():
    assert re.search("cannot read commit 0000000|git is not installed", main("0" * 40))
