"""The first half of a staged copy: a source's batches, encrypted, into folders of blobs."""

from __future__ import annotations

import threading
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import setu
from setu_server.worker.staging.encryption import SCHEMA, BatchCipher

Parts = Mapping[str, setu.Position | None]
"""For each folder, where its read starts."""


def extract(
    registry: setu.Registry,
    source: setu.ConfiguredSource,
    request: setu.ReadRequest,
    parts: Parts,
    key: str,
    cancel: threading.Event,
) -> None:
    """Given a folder again, it goes on from its last commit, or has nothing to do."""
    options = setu.Options(name="extract", run_id="extract", mode="overwrite")
    failed = threading.Event()
    # By any of these, the core tells a source that can be read again from one that cannot.
    rereadable = setu.ResumePlanner, setu.IncrementalSource, setu.RateLimited
    lacks = frozenset(() if any(map(source.capability, rereadable)) else rereadable)

    def one(folder: str) -> None:
        if failed.is_set():
            return
        read = _EncryptedRead(source, replace(request, position=parts[folder]), BatchCipher(key))
        try:
            _make_private(folder)
            with registry.sink({"kind": "blob", "path": folder}) as sink:
                encrypted = setu.ConfiguredSource(source.spec, source.config, read, lacks=lacks)
                stats = setu.copy(encrypted, sink, options, setu.Host(cancel=cancel))
            _make_private(folder)
            if stats.status == "cancelled":
                raise setu.TransientError("the extract was stopped")
        except BaseException as error:
            failed.set()
            if isinstance(error, setu.SetuError):  # they describe the extract, and not the run
                error.stats = error.stream = error.phase = None
            if isinstance(error, setu.AlreadyRunningError | setu.FencedError):
                raise setu.TransientError("an earlier extract has not stopped yet") from None
            raise

    with ThreadPoolExecutor(1 if _rate_limit(source) else 2, "setu-extract") as pool:
        list(pool.map(one, parts))


def _rate_limit(source: setu.ConfiguredSource) -> tuple[float, int] | None:
    return limited.rate_limit() if (limited := source.capability(setu.RateLimited)) else None


def _make_private(folder: str) -> None:
    """The folders of the job, the stream and the part, and the files that are there so far."""
    if "://" in folder:
        return
    part = Path(folder)
    try:
        for each in part.parents[1], part.parent, part:
            each.mkdir(0o700, parents=True, exist_ok=True)
        for each in part.rglob("*"):
            with suppress(FileNotFoundError):
                each.chmod(0o700 if each.is_dir() else 0o600)
    except OSError as error:
        raise setu.ConfigError(
            f"cannot stage in {part.parents[2]}: {error.strerror}; SETU_STAGING_URL must be a "
            "bucket, or a folder that workers and agents write as one user"
        ) from None


class _EncryptedRead:
    """A source whose only stream is the encrypted answer to `request`."""

    def __init__(
        self, source: setu.ConfiguredSource, request: setu.ReadRequest, cipher: BatchCipher
    ) -> None:
        self._source, self._request, self._cipher = source, request, cipher

    def rate_limit(self) -> tuple[float, int] | None:
        return _rate_limit(self._source)

    def test(self) -> None:
        self._source.test()

    def discover(self) -> Sequence[setu.Stream]:
        return [setu.Stream("rows", SCHEMA, fingerprint=self._request.stream.fingerprint)]

    def interrupt(self) -> None:
        if plugin := self._source.capability(setu.Interruptible):
            plugin.interrupt()

    def read(self, request: setu.ReadRequest) -> Iterator[setu.Batch]:
        start = (
            self._cipher.reveal(request.position) if request.position else self._request.position
        )

        def throttle() -> None:
            request.throttle()
            self._request.throttle()  # the run's own, which its other streams share

        asked = replace(self._request, position=start, throttle=throttle, wire_formats=())
        unwanted = set(asked.stream.schema.names) - set(asked.columns or ())
        with closing(self._batches(asked)) as batches:
            for batch in batches:
                if asked.columns:  # a source may give more, and no more should leave it
                    kept = [
                        name
                        for name in batch.data.schema.names
                        if name in asked.columns or (asked.others and name not in unwanted)
                    ]
                    batch = replace(batch, data=batch.data.select(kept))
                yield self._cipher.pack(batch)

    def _batches(self, request: setu.ReadRequest) -> Generator[setu.Batch, None, None]:
        """Closing it closes the source's read, if that is a generator."""
        yield from self._source.plugin.read(request)

    def close(self) -> None:
        pass
