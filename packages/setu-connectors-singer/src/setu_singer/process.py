"""One run of a tap: its output line by line, and its last log lines when it goes wrong."""

from __future__ import annotations

import os
import selectors
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import IO, cast

import setu
from setu_singer.plugin import SingerConfig
from setu_singer.settings import load_settings, secrets_in

MAX_LINE_BYTES = 256 << 20
_LOG_BYTES, _LOG_LINES, _LOG_WIDTH = 1 << 16, 12, 400
_TICK_SECONDS, _GRACE_SECONDS = 0.5, 2.0


def find_program(config: SingerConfig) -> str:
    if found := shutil.which(config.program):
        return found
    raise setu.ConfigError(
        f"there is no program {config.program}; install the tap in an environment of its own, "
        "and give its path, as in singer:.venv/bin/tap-github"
    )


class TapProcess(ExitStack):
    """Leaving the `with` ends the tap, and whatever it has started."""

    def __init__(
        self, config: SingerConfig, flags: Sequence[str], files: Mapping[str, str]
    ) -> None:
        """`files` has the JSON to give with each of some flags."""
        super().__init__()
        self._config, self._log, self._stopped = config, b"", False
        self.name = os.path.basename(config.program)
        self._secrets = set(secrets_in(load_settings(config)))
        command, given = [find_program(config), *flags], dict(files)
        if config.config:  # a tap may write a new refresh token there
            command += "--config", config.config
        elif config.settings:
            given["--config"] = config.settings.get_secret_value()
        with ExitStack() as stack:
            descriptors = []
            for flag, content in given.items():
                # It has no name, so not even a kill leaves it behind.
                file = stack.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8"))
                file.write(content)
                file.seek(0)
                descriptors.append(file.fileno())
                command += flag, f"/dev/fd/{file.fileno()}"
            try:
                self._process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    pass_fds=descriptors,
                    env={n: v for n, v in os.environ.items() if not n.startswith("SETU_")},
                    start_new_session=True,
                )
            except OSError as error:
                problem = f"cannot start {config.program}: {error.strerror}"
                raise setu.ConfigError(f"{problem}; install the tap again") from None
        self.enter_context(self._process)
        self.callback(self.stop)

    def stop(self) -> None:
        """May be called from another thread."""
        self._stopped = True
        for number in signal.SIGTERM, signal.SIGKILL:
            with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
                os.killpg(self._process.pid, number)
                self._process.wait(_GRACE_SECONDS)

    def lines(self) -> Iterator[list[bytes]]:
        """The whole lines that have come, which are none while it is silent. Raises if it fails."""
        out, log = (
            cast(IO[bytes], f).fileno() for f in (self._process.stdout, self._process.stderr)
        )
        rest, heard_at, exited = bytearray(), time.monotonic(), False
        with selectors.DefaultSelector() as selector:
            for descriptor in out, log:
                selector.register(descriptor, selectors.EVENT_READ)
            while out in selector.get_map() or not exited:
                exited = self._process.poll() is not None
                lines, was_open = list[bytes](), out in selector.get_map()
                ready = selector.select(0 if exited else _TICK_SECONDS if was_open else 0.02)
                for key, _ in ready:
                    if not (chunk := os.read(key.fd, _LOG_BYTES)):
                        selector.unregister(key.fd)
                    elif key.fd == log:
                        self._log = (self._log + chunk)[-_LOG_BYTES:]
                    elif b"\n" in chunk:
                        *lines, last = (bytes(rest) + chunk).split(b"\n")
                        rest = bytearray(last)
                    else:
                        rest += chunk
                if len(rest) > MAX_LINE_BYTES:
                    raise self.error(f"printed a line of over {MAX_LINE_BYTES >> 20} MB")
                yield lines
                if any(key.fd == out for key, _ in ready):
                    heard_at = time.monotonic()
                elif exited:  # a program that it started may keep the pipe open
                    break
                elif time.monotonic() - heard_at > self._config.timeout:
                    silent = f"has sent nothing for {self._config.timeout:g} s, and was stopped"
                    raise self.error(f"{silent}; if it needs longer, raise the option timeout")
        if self._stopped:
            raise setu.TransientError(f"{self.name} was stopped")
        if status := self._process.returncode:
            how = f"exit status {status}" if status > 0 else f"signal {-status}"
            raise self.error(f"failed with {how}")
        yield [bytes(rest)]

    def hide(self, text: str) -> str:
        with suppress(setu.ConfigError):  # it may have stored a new token since it began
            self._secrets.update(secrets_in(load_settings(self._config)))
        return setu.redact(text, self._secrets)

    def error(self, problem: str) -> setu.FatalError:
        self.stop()
        log = cast(IO[bytes], self._process.stderr).fileno()
        os.set_blocking(log, False)
        with suppress(BlockingIOError):
            self._log += os.read(log, _LOG_BYTES)
        lines = self.hide(self._log.decode(errors="replace")).splitlines()
        cut = len(self._log) >= _LOG_BYTES  # the first line may have the end of a secret
        shown = [line[:_LOG_WIDTH] for line in lines[cut:] if line.strip()][-_LOG_LINES:]
        tail = "".join(f"\n  {''.join(filter(str.isprintable, line))}" for line in shown)
        return setu.FatalError(f"{self.name} {problem}" + (tail and f"\nIts last log lines:{tail}"))
