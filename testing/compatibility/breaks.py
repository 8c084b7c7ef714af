"""Lists what broke in the public API since a commit, and fails unless the changelog names it.

The table in docs/compatibility.md gives each public module its pages. A name is public if the
module exports it and one of those pages, as they were at that commit, shows it.
"""

import ast
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import cast

import griffe

ROOT = Path(__file__).parents[2]
RELEASE = "955161dbf7c75c14d94d329ca59c0daed5140183"
"""The commit of the latest release."""


def section(page: Path, heading: str) -> str:
    """What stands under each heading of that name, up to the next heading."""
    return "".join(re.findall(rf"(?ms)^#+ {heading}\n(.*?)(?=^#|\Z)", page.read_text("utf-8")))


def public_modules(root: Path) -> dict[str, list[str]]:
    """Each public module, with the paths from docs/ of the files that show its names."""
    table = section(root / "docs/compatibility.md", "The public API")
    return {
        module: re.findall(r"\]\(([^)#]+)", row)
        for module, row in re.findall(r"(?m)^\| `([\w.]+)` \|(.*)", table)
    }


def unpack(commit: str, folder: Path) -> None:
    """Raises `LookupError` if this checkout's history lacks the commit."""
    try:
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    except FileNotFoundError:
        raise LookupError(f"git is not installed, so commit {commit:.7} cannot be read") from None
    if archive.returncode:
        raise LookupError(
            f"git cannot read commit {commit:.7} here ({archive.stderr.decode().strip()});"
            " use a full clone, or run `git fetch --unshallow`"
        )
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)


def code_in(paths: Iterable[Path]) -> str:
    """Pages' code blocks and spans, and Python files whole, with `--some-flag` as `some_flag`."""
    code: list[str] = []
    for path in paths:
        for file in path.rglob("*.py") if path.is_dir() else filter(Path.exists, [path]):
            text = file.read_text("utf-8")
            code += re.findall(r"(?s)```.*?```|`[^`]+`", text) if file.suffix == ".md" else [text]
    return re.sub(r"--([\w-]+)", lambda flag: flag[1].replace("-", "_"), "\n".join(code))


def load(root: Path, names: Iterable[str]) -> dict[str, griffe.Module]:
    """Those of the modules that the tree has."""
    paths = list(root.glob("packages/*/src"))
    loader = griffe.GriffeLoader(search_paths=paths, allow_inspection=False)
    for package in {name.partition(".")[0] for name in names}:
        if any((path / package).is_dir() for path in paths):
            loader.load(package, try_relative_path=False)
    found = {}
    for name in names:
        with suppress(KeyError):
            found[name] = loader.modules_collection[name]
    return found


def exported(module: griffe.Module) -> set[str]:
    """Its `__all__`, or for a lazy module the names in its stub."""
    assert isinstance(module.filepath, Path)
    if (stub := module.filepath.with_suffix(".pyi")).exists():
        imports = (n for n in ast.walk(ast.parse(stub.read_bytes())) if isinstance(n, ast.alias))
        return {each.asname or each.name for each in imports}
    return set(map(str, module.exports or ()))


def shown(module: griffe.Module, code: str) -> set[str]:
    """The exported names in `code`, and the types that those take and return."""
    # A lower-case name must be qualified, imported or called, since `select` may mean a step.
    before = rf"{module.path}\.|from {module.path} import [^\n]*"
    names = {
        name
        for name in exported(module)
        if re.search(rf"(?:{before if name.islower() else ''})\b{name}\b|`{name}\(", code)
    }
    types = {word for name in names & set(module.members) for word in _types(module[name], code)}
    return names | types & exported(module)


def _is_protocol(member: griffe.Object | griffe.Alias | None) -> bool:
    return isinstance(member, griffe.Class) and "Protocol" in map(str, member.bases)


def _types(member: griffe.Object | griffe.Alias, code: str) -> Iterator[str]:
    """The words in the signature of a function, or of a class's public methods."""
    member = member.final_target if isinstance(member, griffe.Alias) else member
    if isinstance(member, griffe.Function):
        for annotation in member.returns, *(each.annotation for each in member.parameters):
            yield from re.findall(r"\w+", str(annotation))
    elif isinstance(member, griffe.Class):
        for name, method in member.functions.items():
            if _is_protocol(member) or f".{name}(" in code:
                yield from _types(method, code)


def _breaks_in(
    old: griffe.Module, new: griffe.Module, public: set[str], words: set[str]
) -> Iterator[tuple[str, str]]:
    """Each break, as the name that a changelog would give and an explanation."""
    for name in sorted(public - exported(new)):
        yield name, f"{old.path}.{name} is no longer exported"
    for name, member in old.members.items():
        member.public = name in public & exported(new) and not member.is_module
    for each in griffe.find_breaking_changes(old, new):
        parameters = (
            p for p in (each.old_value, each.new_value) if isinstance(p, griffe.Parameter)
        )
        changed = next(parameters, each.obj).name
        required = each.kind == griffe.BreakageKind.PARAMETER_ADDED_REQUIRED
        if each.kind == griffe.BreakageKind.CLASS_REMOVED_BASE:
            # griffe reports each member that went with it, so only a base that users name counts.
            was, kept = (
                {str(base).rpartition(".")[2] for base in bases}
                for bases in (each.old_value, cast(griffe.Class, each.obj).bases)
            )
            if not (was - kept) & words:
                continue
        elif each.kind == griffe.BreakageKind.ATTRIBUTE_CHANGED_VALUE:
            continue
        if changed in words or _is_protocol(each.obj.parent) or required:
            place = each.obj.path if changed == each.obj.name else f"{each.obj.path}({changed})"
            yield changed, f"{place}: {each.kind.value.lower()}"


def _found_in(docs: Path, page: str) -> Path:
    """A page keeps its name when it moves to another folder, so an older tree has it by that."""
    path = docs / page
    return path if path.exists() else min(docs.rglob(path.name), default=path)


def breaks(before: Path, now: Path) -> Iterator[tuple[str, str]]:
    pages = public_modules(now)
    modules = load(now, pages)
    for name, old in load(before, pages).items():
        code = code_in(_found_in(before / "docs", each) for each in pages[name])
        public, words = shown(old, code), set(re.findall(r"\w+", code))
        if name in modules:
            yield from _breaks_in(old, modules[name], public, words)
        elif public:
            yield name.rpartition(".")[2], f"{name} was removed"


def unannounced(before: Path, now: Path) -> list[str]:
    """The breaks whose names begin no row that the changelog's "Python names" has gained."""

    def old_names(root: Path) -> set[str]:
        page = root / "CHANGELOG.md"
        return set(
            re.findall(r"(?m)^\|([^|]*)", section(page, "Python names") if page.exists() else "")
        )

    announced = set(re.findall(r"(\w+)(?:\(\))?`", " ".join(old_names(now) - old_names(before))))
    return sorted(
        {explanation for name, explanation in breaks(before, now) if name not in announced}
    )


def main(commit: str = RELEASE) -> str | None:
    with tempfile.TemporaryDirectory() as folder:
        try:
            unpack(commit, Path(folder))
        except LookupError as error:
            return str(error)
        if found := unannounced(Path(folder), ROOT):
            return "\n".join([*found, 'Restore each, or add it to "Python names" in CHANGELOG.md.'])
    return None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
