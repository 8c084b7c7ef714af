"""Install programs from conda-forge into a cache folder."""

import asyncio
import fcntl
import os
import subprocess
import sys
from pathlib import Path

AS_ROOT = os.geteuid() == 0


def cache_folder() -> Path:
    """Where downloads and generated data are kept between runs."""
    # Root's servers run as another user, who cannot read root's home.
    default = Path("/var/cache") if AS_ROOT else Path.home() / ".cache"
    folder = Path(os.environ.get("SETU_TEST_CACHE", default / "setu-testbed"))
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def programs(*packages: str) -> Path:
    """The `bin` folder of these packages, installed on first use."""
    prefix = cache_folder() / "+".join(packages)
    finished = prefix / ".installed"
    if not finished.exists():
        with open(f"{prefix}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not finished.exists():
                # Apart, so that the installer's threads and memory never reach a test process.
                subprocess.run([sys.executable, "-P", __file__, prefix, *packages], check=True)
                finished.touch()
    return prefix / "bin"


async def _install(prefix: str, packages: list[str]) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, cache_dir=cache_folder() / "pkgs", show_progress=False)


if __name__ == "__main__":
    os.umask(0o022)
    asyncio.run(_install(sys.argv[1], sys.argv[2:]))
    os._exit(0)  # rattler's threads can crash the interpreter while it shuts down
