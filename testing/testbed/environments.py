"""Servers and peers that are Python packages, each run from a virtual environment of its own."""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

from testbed.programs import cache_folder
from testbed.server import Server


def python_with(name: str, *requirements: str) -> Path:
    """An interpreter that has these packages, installed on first use."""
    folder = cache_folder() / name
    python, finished, wanted = folder / "bin" / "python", folder / ".installed", repr(requirements)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (python.exists() and finished.exists() and finished.read_text() == wanted):
            uv = [sys.executable, "-m", "uv", "--quiet"]
            subprocess.run([*uv, "venv", "--clear", "-p", sys.executable, folder], check=True)
            install = [*uv, "pip", "install", "--compile-bytecode", "-p", str(folder)]
            subprocess.run([*install, *requirements], check=True)
            finished.write_text(wanted)
    return python


class PythonServer(Server):
    """Runs as this user, since another may be unable to read the interpreter."""

    def start(self) -> None:
        environment = {"PATH": os.defpath, "HOME": str(self.folder), "TMPDIR": str(self.folder)}
        with open(self.folder / "server.log", "ab") as log:
            self.process = subprocess.Popen(
                self.command,
                cwd=self.folder,
                env={**environment, "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            self._wait_until_ready()
        except BaseException:
            self.crash()
            raise
