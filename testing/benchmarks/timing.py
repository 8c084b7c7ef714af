"""Install a tool, and time one whole process of it with nothing of the developer's own."""

import os
import socket
import subprocess
import sys
from functools import cache
from pathlib import Path

from testbed.programs import cache_folder
from testbed.server import HOST

HERE = Path(__file__).parent
_EXTRAS = "postgres", "mysql", "duckdb", "files", "delta", "iceberg", "steps", "migrate"


@cache
def install(name: str, *arguments: str | Path) -> Path:
    """A virtual environment with these installed, kept between runs."""
    folder = cache_folder() / name
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--allow-existing", "-p", sys.executable, folder], check=True)
    pip = [*uv, "pip", "install", "--compile-bytecode", "-p", str(folder)]
    subprocess.run([*pip, *arguments], check=True)
    return folder


def program(name: str = "setu", extra: str | None = None) -> str:
    """From this checkout, installed as a user would and, like each peer, with no other tool."""
    root = HERE.parents[1]
    anew = [f"--reinstall-package={folder.name}" for folder in sorted(root.glob("packages/*"))]
    extras = ",".join(filter(None, [*_EXTRAS, extra]))
    folder = install(f"setu-{extra or 'usual'}", f"{root}/slim[{extras}]", *anew)
    return str(folder / "bin" / name)


def environment(folder: Path) -> dict[str, str]:
    """Homes in `folder`, and no telemetry."""
    return {
        "PATH": os.defpath,
        "LANG": "C.UTF-8",
        "TZ": "UTC",
        **dict.fromkeys(["HOME", "TMPDIR", "SETU_HOME", "DLT_DATA_DIR"], str(folder)),
        "RUNTIME__DLTHUB_TELEMETRY": "false",
        "SLING_DISABLE_TELEMETRY": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def timed(command: list[str], folder: Path) -> tuple[float, float]:
    """Seconds and peak megabytes. Raises `CalledProcessError` if it fails, and shows its output."""
    with socket.socket() as never_listening:
        never_listening.bind((HOST, 0))
        # Sling's check for a newer release has no switch.
        proxy = f"http://{HOST}:{never_listening.getsockname()[1]}"
        watch = subprocess.run(
            [sys.executable, "-IS", HERE / "stopwatch.py", *command],
            env=environment(folder) | dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY"], proxy),
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=True,
        )
    seconds, megabytes, status = map(float, watch.stdout.split())
    if status:
        print(watch.stderr[-2000:], file=sys.stderr)
        raise subprocess.CalledProcessError(int(status), command[0])
    return seconds, megabytes
