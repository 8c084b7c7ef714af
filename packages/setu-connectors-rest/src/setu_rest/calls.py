"""Requests under way, which another thread can end."""

from __future__ import annotations

import socket
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakSet

import setu

T = TypeVar("T")


class Calls:
    def __init__(self) -> None:
        self.ended = threading.Event()
        self._end: Future[Any] = Future()
        self._lock = threading.Lock()
        self._sockets: WeakSet[socket.socket] = WeakSet()

    def run(self, call: Callable[[], T]) -> T:
        """On a thread of its own, since nothing can wake one that is resolving or connecting."""
        result: Future[T] = Future()

        def work() -> None:
            try:
                result.set_result(call())
            except BaseException as error:
                result.set_exception(error)

        threading.Thread(target=work, name="setu-request", daemon=True).start()
        wait([result, self._end], return_when=FIRST_COMPLETED)
        if self.ended.is_set():  # a reply without a length seems whole when its socket is shut
            raise setu.TransientError("the request was interrupted")
        return result.result()

    def trace(self, event: str, details: Mapping[str, Any]) -> None:
        """httpx's `trace` extension, which shows each new connection."""
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            opened = details["return_value"].get_extra_info("socket")
            with self._lock:
                self._sockets.add(opened)
            if self.ended.is_set():
                _shut(opened)

    def end(self) -> None:
        self.ended.set()
        self._end.set_result(None)
        with self._lock:
            for opened in self._sockets:
                _shut(opened)


def _shut(opened: socket.socket) -> None:
    with suppress(OSError):
        opened.shutdown(socket.SHUT_RDWR)
