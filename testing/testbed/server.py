"""A server process: its folder, its ports, and starting and stopping it by process id."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from testbed.programs import AS_ROOT

HOST = "127.0.0.1"
PASSWORD = "testbed-s3cret"
START_SECONDS = 120

Command = Sequence[str | Path]


@dataclass
class Server:
    """Runs `command` inside a `with` block. `probe(url)` raises until the server is ready."""

    url: str
    folder: Path
    command: Command
    probe: Callable[[str], object]
    crash_signal: signal.Signals = signal.SIGKILL
    process: subprocess.Popen[bytes] = field(init=False)

    def __enter__(self) -> "Server":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.crash()

    def start(self) -> None:
        """Start on the same ports and data as before, and wait until it answers."""
        self.process = _spawn(self.command, self.folder)
        try:
            self._wait_until_ready()
        except BaseException:
            self.crash()
            raise

    def crash(self) -> None:
        """End the server with no clean shutdown."""
        self.process.send_signal(self.crash_signal)
        self.process.wait()

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while True:
            try:
                self.probe(self.url)
                return
            except Exception as error:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise _failure(self.command, self.folder) from error
                time.sleep(0.1)


@contextmanager
def data_folder(name: str) -> Iterator[Path]:
    """A temporary folder that the server's user owns."""
    folder = Path(tempfile.mkdtemp(prefix=f"setu-{name}-"))
    try:
        if AS_ROOT:
            shutil.chown(folder, "nobody")
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def write_file(path: Path, text: str) -> Path:
    """Write a file that the server's user can read."""
    path.write_text(text)
    path.chmod(0o644)
    return path


def initialize(command: Command, folder: Path) -> None:
    """Run a set-up command as the server's user."""
    if _spawn(command, folder).wait():
        raise _failure(command, folder)


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def fresh_name() -> str:
    return f"t{uuid.uuid4().hex[:16]}"


def with_database(url: str, name: str) -> str:
    return urlsplit(url)._replace(path=f"/{name}").geturl()


def with_parameters(url: str, **parameters: object) -> str:
    parts = urlsplit(url)
    query = urlencode(dict(parse_qsl(parts.query)) | parameters, safe="/", quote_via=quote)
    return parts._replace(query=query).geturl()


def with_port(url: str, port: int) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=f"{parts.netloc.rpartition(':')[0]}:{port}").geturl()


def with_user(url: str, name: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=f"{name}:{PASSWORD}@{parts.hostname}:{parts.port}").geturl()


def _spawn(command: Command, folder: Path) -> subprocess.Popen[bytes]:
    nobody = pwd.getpwnam("nobody") if AS_ROOT else None
    with open(folder / "server.log", "ab") as log:
        return subprocess.Popen(
            command,
            cwd=folder,
            env={"PATH": os.defpath, "HOME": str(folder), "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            user=nobody.pw_uid if nobody else None,
            group=nobody.pw_gid if nobody else None,
            extra_groups=[] if nobody else None,
        )


def _failure(command: Command, folder: Path) -> RuntimeError:
    log = (folder / "server.log").read_text(errors="replace")
    return RuntimeError(f"{command[0]} failed to start. The end of its log:\n{log[-3000:]}")
