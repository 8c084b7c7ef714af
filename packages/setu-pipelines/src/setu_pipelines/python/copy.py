"""`setu.copy` with URLs, paths or Python data: a pipeline that runs as the command's does."""

from __future__ import annotations

import inspect
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import islice
from types import TracebackType
from typing import Any

import pyarrow as pa

import setu
import setu.host
from setu_pipelines.api.pipelines import build
from setu_pipelines.api.runs import run_pipeline
from setu_pipelines.documents.keys import PYTHON
from setu_pipelines.documents.pipeline import Pipeline
from setu_pipelines.documents.validation import require_valid
from setu_pipelines.python import keywords as keys
from setu_pipelines.python.batches import Batches
from setu_pipelines.python.frames import is_frame
from setu_pipelines.python.members import MemberTypes
from setu_pipelines.python.read import Rows
from setu_pipelines.python.results import Result, result_of, rows_rejected
from setu_pipelines.python.session import CallRegistry, in_python_words, tell
from setu_pipelines.python.sources import (
    SPEC,
    FunctionSource,
    PythonConfig,
    RowsSource,
)
from setu_pipelines.python.spool import Spool
from setu_pipelines.python.threads import CallerThread
from setu_pipelines.runs.request import RunRequest
from setu_pipelines.workspace import Workspace

_NOT_FOR_DATA = "stream", "query", "source_options", "subset", "new_files", "cdc", "follow"
_NO_FUNCTION = "same_source= is for a function that takes the watermark"
_FOR_DATA = {
    r"the source is not the server or database": "the source is not the function",
    r"the source table was emptied, altered or rewritten since (run \S+) read it": (
        r"the rows are not those of the unfinished \1"
    ),
    r"(the source is not the function.*?); ": r"\1; if it is, give same_source=True once, or ",
    r", or (choose others with --stream|keep [^`]*`setu state [^`]*`)": "",
}
"""What the runner's messages say of a database, as it holds for Python data."""


class _Cancelled(setu.TransientError):
    """`cancel` was set while the caller's rows were being gathered."""


def copy(source: Any, destination: Any, keywords: Mapping[str, Any]) -> setu.Stats:
    keys.require_known(keywords, keys.OF_COPY)
    registry = CallRegistry.discover()
    with Workspace(registry=registry) as workspace, in_python_words(workspace):
        call = _Call(workspace, registry, destination, keywords)
        is_data = not (keys.is_location(source) or isinstance(source, setu.ConfiguredSource))
        if keywords.get("same_source") and not is_data:
            raise setu.ConfigError(_NO_FUNCTION)
        try:
            stats = call.copy_data(source) if is_data else call.run(call.pipeline(source))
        except _Cancelled:
            stats = setu.Stats("", "cancelled", [], [])
        except setu.SetuError as error:
            error.stats = error.stats and Result(**vars(error.stats))
            raise
        except Exception as error:
            error.__traceback__ = _callers_frames(error.__traceback__)
            raise
        result, runs = result_of(workspace, stats)
        if result.status == "partial":
            limited = keywords.get("max_rejects") is not None
            raise rows_rejected(result, runs, keys.is_location(source), limited)
        return result


def _callers_frames(whole: TracebackType | None) -> TracebackType | None:
    """An error of the caller's generator is shown without the frames that only drove it."""
    at = whole
    while at and at.tb_frame.f_globals.get("__package__") == __package__:
        at = at.tb_next
    return at or whole


class _Call:
    def __init__(
        self,
        workspace: Workspace,
        registry: CallRegistry,
        destination: Any,
        keywords: Mapping[str, Any],
    ) -> None:
        if isinstance(destination, setu.ConfiguredSink):
            destination = registry.lend_sink(destination)
        elif not keys.is_location(destination):
            kind = type(destination).__name__
            raise setu.ConfigError(f"cannot copy to {kind}; give a URL or a path as destination")
        self._workspace, self._registry = workspace, registry
        self._destination, self._keywords = destination, keywords
        given = {key: keywords[key] for key in keys.OF_A_RUN if keywords.get(key) is not None}
        observe = given.pop("observe", None)

        def observers(event: setu.Event) -> None:
            if isinstance(event, setu.Notice):
                event = replace(event, message=self._in_own_words(event.message))
            tell(workspace, event)
            if observe:
                observe(event)

        self._request = RunRequest(**given, observe=observers)
        self._cancel: threading.Event = self._request.cancel
        self._caller = CallerThread(self._cancel)
        self._changed: str | None = None
        self._passes: list[Batches] = []
        self._members: MemberTypes | None = None

    def pipeline(self, source: Any) -> Pipeline:
        if isinstance(source, setu.ConfiguredSource):
            source = self._registry.lend_source(source)
        pipeline = build(
            self._workspace, keys.definition(source, self._destination, self._keywords)
        )
        self._workspace.hook.setu_check_caller(workspace=self._workspace, pipeline=pipeline)
        return pipeline

    def run(self, pipeline: Pipeline) -> setu.Stats:
        return self._caller.during(partial(run_pipeline, self._workspace, pipeline, self._request))

    def _copy_data(self, data: Any) -> setu.Stats:
        keywords = self._keywords
        if misplaced := [key for key in _NOT_FOR_DATA if keywords.get(key)]:
            raise setu.ConfigError(
                f"{misplaced[0]}= is for a source that Setu reads itself, not for Python data"
            )
        name = keywords.get("to") or _name_of(data)
        is_function = callable(data) and not (is_frame(data) or isinstance(data, Iterable))
        incremental = is_function and _takes_watermark(data, bool(keywords.get("cursor")))
        if keywords.get("same_source") and not incremental:
            raise setu.ConfigError(_NO_FUNCTION)
        source = RowsSource(str(name or "rows"), Spool())
        if incremental:
            known, same = None if keywords.get("name") else data, bool(keywords.get("same_source"))
            source = FunctionSource(source.name, partial(self._fetch, data), known, same)
        with ExitStack() as stack:
            stack.callback(lambda: source.spool.close())
            pipeline = self.pipeline(_configured(source))
            require_valid(self._registry, pipeline)
            if any(step.spec.kind == "unnest" for step in pipeline.options.steps):
                source.members = self._members = MemberTypes()
            with self._registry.sink(pipeline.endpoints["destination"]) as sink:
                if not name and sink.spec.category != "file":
                    raise setu.ConfigError("name the table that the rows go to, with --to")
                if isinstance(source, FunctionSource):
                    pipeline = self._begin(pipeline, source, sink)
                elif is_function or not isinstance(data, list | tuple):
                    sink.test()
            if not incremental:
                self._gather(pipeline, source, data() if is_function else data)
            stats = self._run_data(pipeline, source)
        for each in self._passes if stats.status not in ("planned", "cancelled") else ():
            each.landed()
        return stats

    def _run_data(self, pipeline: Pipeline, source: RowsSource) -> setu.Stats:
        if not len(source.spool.schema):  # there is no column for a step to name
            if source.spool.rows:
                _refuse_rows_without_columns(source.spool)
            nesting = [step for step in pipeline.options.steps if step.spec.adapts_sink]
            options = replace(pipeline.options, steps=nesting)  # its child tables are emptied too
            if self._request.full_refresh or options.mode == "overwrite":
                options = replace(options, cursor=None)
            pipeline = replace(pipeline, options=options, masks=None)
        return self.run(pipeline)

    def copy_data(self, data: Any) -> setu.Stats:
        try:
            return self._copy_data(data)
        except setu.ConfigError as error:
            error.args = tuple(self._in_own_words(str(each)) for each in error.args)
            for pattern, text in _FOR_DATA.items():
                error.args = tuple(re.sub(pattern, text, str(each)) for each in error.args)
            raise

    def _gather(self, pipeline: Pipeline, source: RowsSource, data: Any) -> None:
        """Read to the end first: every type is then known, and a failure has written nothing."""
        options = pipeline.options
        chosen_later = self._keywords.get("where") or options.cursor
        limit = None if chosen_later else self._keywords.get("limit")
        batches = Batches(data, limit, self._members)
        self._passes.append(batches)
        self._fill(source.spool, islice(batches, 1))
        if batches.one_shot and self._request.dry_run:
            return
        self._fill(source.spool, batches, partial(self._check_early, pipeline, source))
        # With a cursor, a resumed run reads on by itself.
        source.generation = None if options.cursor else source.spool.digest

    def _check_early(self, pipeline: Pipeline, source: RowsSource) -> None:
        """Refuse what can be refused from the first rows, and spare the wait for the rest."""
        options = pipeline.options
        typed = {field.name for field in source.spool.schema if field.type != pa.null()}
        named = {*options.key, *options.sensitive, *filter(None, [options.cursor])}
        if typed and named <= typed and not options.steps:
            run_pipeline(self._workspace, pipeline, replace(self._request, dry_run=True))

    def _fill(
        self, spool: Spool, batches: Iterable[setu.Batch], check: Callable[[], None] | None = None
    ) -> None:
        for batch in batches:
            if check:
                check()
            if self._cancel.is_set():
                raise _Cancelled("the call was cancelled")
            spool.add(batch)
            check = None

    def _begin(
        self, pipeline: Pipeline, source: FunctionSource, sink: setu.ConfiguredSink
    ) -> Pipeline:
        """A name keys the state, so that it is found before there are columns to filter by."""
        options = replace(pipeline.options, name=pipeline.options.name or PYTHON)
        bare = setu.Options(to=options.to, prefix=options.prefix, name=options.name)
        host = setu.Host(checkpoints=self._workspace.store.checkpoints())
        unknown = _configured(RowsSource(source.name, source.spool))
        [found] = setu.host.expected_rows(unknown, sink, bare, host)
        source.begin(found.memo, afresh=self._request.full_refresh)
        self._changed = source.changed
        return replace(pipeline, options=options)

    def _in_own_words(self, message: str) -> str:
        if not self._changed:
            return message
        message = message.replace(
            "other rows; ", "other rows; if not, give same_source=True once, or "
        )
        changed = f"what the function reads changed ({self._changed})"
        return message.replace("the source's login or settings changed", changed)

    def _fetch(self, function: Callable[[Any], Any], since: Any, spool: Spool) -> None:
        def fetch() -> None:
            self._passes.append(batches := Batches(function(since), members=self._members))
            self._fill(spool, batches)

        self._caller.call(fetch)


def _configured(source: RowsSource) -> setu.ConfiguredSource:
    return setu.ConfiguredSource(SPEC, PythonConfig(name=source.name), source)


def _name_of(data: Any) -> str | None:
    """A function or a generator lends its name to the table, as a file does."""
    if isinstance(data, Rows):
        return data.name
    if isinstance(data, partial):
        return _name_of(data.func)
    name = data.__name__ if inspect.isgenerator(data) or inspect.isroutine(data) else ""
    return name if name.isidentifier() else None


def _takes_watermark(function: Callable[..., Any], has_cursor: bool) -> bool:
    def takes(*arguments: object) -> bool:
        try:
            inspect.signature(function).bind(*arguments)
        except (TypeError, ValueError):
            return False
        return True

    if has_cursor and takes(None):
        return True
    if takes():
        return False
    if takes(None):
        raise setu.ConfigError(
            "the function takes an argument, which is the watermark; "
            "name the column that it stands for with --cursor"
        )
    raise setu.ConfigError("a function takes the watermark as its one argument, or takes none")


def _refuse_rows_without_columns(spool: Spool) -> None:
    first = next((each for batch in spool.read(1, 1) for each in batch.rejected), None)
    if first:
        raise setu.FatalError(f"every row was rejected ({'; '.join(first.reasons)})")
    raise setu.ConfigError("the rows have no columns")
