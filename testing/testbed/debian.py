"""Programs that conda-forge lacks: Debian's packages, unpacked into the cache folder."""

import fcntl
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from testbed.programs import cache_folder


def unpacked(*packages: str) -> Path:
    """The root of these packages and of those they need that the machine lacks. Needs no root."""
    root = cache_folder() / f"debian-{'+'.join(packages)}"
    with open(f"{root}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (root / ".installed").exists():
            _unpack(packages, root)
            (root / ".installed").touch()
    return root


def command(root: Path, program: str) -> list[str]:
    """Runs a program below `root` with the libraries that were unpacked beside it."""
    folders = [*root.glob("usr/lib/*-linux-gnu"), *root.glob("lib/*-linux-gnu")]
    return ["env", f"LD_LIBRARY_PATH={os.pathsep.join(map(str, folders))}", str(root / program)]


def _unpack(packages: tuple[str, ...], root: Path) -> None:
    if not shutil.which("apt-get"):
        raise RuntimeError(f"{packages[0]} comes from Debian or Ubuntu, and there is no apt-get")
    with tempfile.TemporaryDirectory(prefix="setu-apt-") as folder:
        os.chmod(folder, 0o755)
        for name in "lists", "archives":
            Path(folder, name, "partial").mkdir(parents=True)
        settings = f"Dir::State::Lists={folder}/lists", f"Dir::Cache={folder}", "Debug::NoLocking=1"
        apt = ["apt-get", "-qq", *(f"-o{setting}" for setting in settings)]
        subprocess.run([*apt, "update"], check=True)
        download = "install", "--download-only", "--reinstall", "--no-install-recommends"
        subprocess.run([*apt, *download, *packages], check=True)
        for package in Path(folder, "archives").glob("*.deb"):
            subprocess.run(["dpkg", "-x", package, root], check=True)
