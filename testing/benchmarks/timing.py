"""Time one whole process, in an environment that holds nothing of the developer's own."""

import os
import socket
import subprocess
import sys
from pathlib import Path

from testbed.server import HOST

HERE = Path(__file__).parent
SETU = str(Path(sys.executable).with_name("setu"))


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
