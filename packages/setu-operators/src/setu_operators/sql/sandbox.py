"""A separate process for the expressions whose time or memory has no bound.

DuckDB checks its limits only between function calls, and does not count the strings and lists that
a call builds. A process can be held to a size, and killed.
"""

from __future__ import annotations

import atexit
import os
import pickle
import re
import resource
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from queue import Empty, SimpleQueue

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_operators.sql import engine, syntax
from setu_operators.sql.syntax import Node

MEMORY = 2 << 30

_UNBOUNDED = re.compile(
    r"repeat|range|generate_series|(list|array)_resize|bitstring|bar|equi_width_bins"
    r"|.*levenshtein|editdist3|jaro_.*"
)
_SAFE_GROWTH = 256
_REPEATED_SEARCH = re.compile(r"regexp_(replace|extract_all|split)|split_regex")
_SAFE_LENGTH = 10_000


def is_needed(tree: Node) -> bool:
    """Whether the work for a row can be out of all proportion to the row."""
    return _growth(tree) > _SAFE_GROWTH


def is_needed_for(sql: str, data: pa.RecordBatch) -> bool:
    """One RE2 search is linear, but a search for every match can be quadratic in a long text."""
    texts = (array for array in data.columns if array.type in (pa.string(), pa.large_string()))
    lengths = (pc.max(pc.binary_length(text)).as_py() or 0 for text in texts)
    return bool(_REPEATED_SEARCH.search(sql)) and max(lengths, default=0) > _SAFE_LENGTH


def _growth(node: Node) -> float:
    """Roughly how many times larger than its input the value can be."""
    name, operands = syntax.function(node), syntax.arguments(node)
    texts = [syntax.constant(operand, "STRING", "INTEGER") for operand in operands]
    own: float = 1
    if _UNBOUNDED.fullmatch(name) or node.get("syntax_type") == "LAMBDA_KEYWORD":
        own = float("inf")
    elif name in ("lpad", "rpad") and texts[1:]:
        own = int(texts[1]) / 4 if texts[1] and texts[1].isdecimal() else float("inf")
    elif name in ("replace", "regexp_replace", "array_to_string") and texts[1:]:
        added = texts[min(2, len(texts) - 1)]
        own = float("inf") if added is None else len(added) + 1
    elif name in ("printf", "format") and texts:
        own = float("inf") if texts[0] is None or re.search(r"\d{4}|\*|:.*\{", texts[0]) else 1
    elif name in ("hex", "to_hex", "bin", "to_binary", "base64", "to_base64", "regexp_escape"):
        own = 8
    return max(own, 1) * max(map(_growth, syntax.children(node)), default=1)


@cache
def _idle(process: int) -> SimpleQueue[subprocess.Popen[bytes]]:
    """Workers between batches. Starting one takes longer than many batches do."""
    workers: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()

    def end_all() -> None:
        while process == os.getpid() and not workers.empty():
            _end(workers.get())

    atexit.register(end_all)
    return workers


def _end(worker: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), worker:
        worker.kill()


def project(sql: str, data: pa.RecordBatch) -> pa.Array:
    """As `engine.project`, within the limits."""
    try:
        worker = _idle(os.getpid()).get_nowait()
    except Empty:
        worker = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as it; it.serve({MEMORY})"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # Arrow's own allocator reserves address space that would count against the limit.
            env=os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system"},
        )
    assert worker.stdin is not None
    assert worker.stdout is not None
    timer = threading.Timer(engine.SECONDS, worker.kill)
    timer.start()
    result = engine.LimitError()
    try:
        with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
            pickle.dump((sql, data), worker.stdin)
            worker.stdin.flush()
            result = pickle.load(worker.stdout)
    finally:
        timer.cancel()
        if isinstance(result, engine.LimitError):
            _end(worker)
        else:
            _idle(os.getpid()).put(worker)
    if isinstance(result, Exception):
        raise result
    return result


def serve(memory: int) -> None:
    """The worker. It ends when its parent closes the pipe."""
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    while True:
        try:
            result = engine.project(*pickle.load(sys.stdin.buffer))
        except EOFError:
            return
        except setu.FatalError as error:
            result = error
        pickle.dump(result, sys.stdout.buffer)
        sys.stdout.buffer.flush()
