"""Report what broke in the public API since a commit: `nox -s breaks -- COMMIT`."""

import subprocess
import sys
import tempfile
from pathlib import Path

import griffe

ROOT = Path(__file__).parents[2]


def packages(root: Path) -> dict[str, griffe.Module]:
    """Each package, with only the modules in its `__all__` public. To griffe, all of them are."""
    found = {}
    for marker in sorted(root.glob("packages/*/src/*/py.typed")):
        package = griffe.load(
            marker.parent.name, search_paths=[marker.parents[2]], allow_inspection=False
        )
        assert isinstance(package, griffe.Module)
        for name, member in package.members.items():
            member.public = name in (package.exports or ())
        found[package.name] = package
    return found


def breaks(commit: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit, "packages"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        before, now = packages(Path(folder)), packages(ROOT)
        found = [f"{name}: the package was removed" for name in before.keys() - now.keys()]
        for name in sorted(before.keys() & now.keys()):
            old, new = before[name], now[name]
            found += (each.explain() for each in griffe.find_breaking_changes(old, new))
            # griffe passes a name that is still there, but no longer listed.
            unlisted = set(old.exports or ()) & set(new.members) - set(new.exports or ())
            found += (f"{name}.{each}: no longer in __all__" for each in unlisted)
        return [line.replace(f"{folder}/", "") for line in found]


if __name__ == "__main__":
    [commit] = sys.argv[1:]
    sys.exit("\n".join(breaks(commit)) or 0)
