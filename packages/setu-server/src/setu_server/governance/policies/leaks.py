"""The ways in which a sensitive value would get past a policy's mask."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import combinations

import pyarrow as pa

import setu
import setu.host
from setu_pipelines import Pipeline, Problem
from setu_pipelines.host import locate_errors, prepare_step
from setu_server.governance.policies.masks import masked_names, remedy
from setu_server.governance.settings import policy_of

_PATH_STEP = r"""(?:\.|->>?|\[)[\s\\'"]*"""


def masking_problems(
    registry: setu.Registry, pipeline: Pipeline, source: setu.ConfiguredSource
) -> list[Problem]:
    """Each of those ways, and a misspelt column."""
    sensitive = policy_of(pipeline.document).sensitive
    named = {name.casefold() for name in sensitive}
    check = _Check(registry, masked_names(sensitive), named)
    with locate_errors(pipeline, source):
        shapes = setu.preview(source, pipeline.options, rows=0)
        found = [
            f"{shape.stream.qualified_name}: {leak}"
            for shape in shapes
            for leak in check.leaks(source, shape, pipeline.settings_of(shape.stream))
        ]
    if all(len(shape.stream.schema) for shape in shapes) and not check.is_blind:
        folded = {name.casefold() for name in check.known}
        found += (
            f"no stream has a column {name!r}; {setu.suggest(name, check.known)}"
            for name in sensitive
            if name.casefold() not in folded
        )
    return [pipeline.definition.problem(("policy", "sensitive"), each) for each in found]


@dataclass
class _Check:
    registry: setu.Registry
    masked: Mapping[str, str]
    named: set[str]
    """Those that are masked, and those that are kept."""
    known: set[str] = field(default_factory=set)
    """The name of every column that was come across."""
    is_blind: bool = False
    """Whether there may be others."""

    def leaks(
        self, source: setu.ConfiguredSource, shape: setu.host.Preview, settings: setu.StreamOptions
    ) -> Iterator[str]:
        stream = shape.stream
        origins, doubt = self._origins(source, stream)
        if unnamed := self._unnamed(origins):  # also one that is dropped, which a preview shows
            yield from _unmasked(unnamed, doubt)
            return
        origins = {n: of for n, of in origins.items() if n.casefold() in self.masked}
        at_source, hidden = set(origins), set(settings.sensitive)
        read = {*stream.key, settings.cursor or ""}
        for step in settings.steps:
            prepared = prepare_step(step, stream)
            read.update(stream.schema.names if prepared.reads is None else prepared.reads)
            read.update(prepared.renamed.values(), *prepared.derived.values())
            hidden.update(prepared.masks)
            stream, origins = prepared.stream, self._after(step, prepared, origins)
            self.known.update(stream.schema.names)
            if step.spec.kind == "unnest":  # the mask hides a column for what is made of it
                self.known.update(_members(stream.schema))
                hidden.update(prepared.reads or ())
        yield from _unmasked(self._unnamed(origins))
        for column, lineage in shape.lineage.items():
            if column.casefold() in self.masked or column in self._unnamed(origins):
                hidden.update(lineage.sources)
        for name in sorted(at_source & read - hidden):
            yield (
                f"{name} is read but dropped before the mask, so a rejected row would show it; "
                f"add `sensitive: [{name}]` to the stream"
            )

    def _unnamed(self, origins: Mapping[str, str]) -> dict[str, str]:
        return {name: of for name, of in origins.items() if name.casefold() not in self.named}

    def _origins(
        self, source: setu.ConfiguredSource, stream: setu.Stream
    ) -> tuple[dict[str, str], str | None]:
        """The columns that are sensitive or made from one; or all, and why that is not known."""
        names = stream.schema.names
        self.known.update(names)
        own = {name: name for name in names if name.casefold() in self.masked}
        if not self.masked or (stream.definition is None and stream.type != "view"):
            return own, None
        from setu_server.governance.policies import query_lineage  # noqa: PLC0415 (start-up time)

        try:
            made, read = query_lineage.trace(source, stream, self.masked)
        except query_lineage.UntraceableError as doubt:
            self.is_blind = True
            return {name: name for name in names}, str(doubt)
        self.known.update(read)
        return made | own, None

    def _after(
        self, step: setu.Step, prepared: setu.Prepared, origins: Mapping[str, str]
    ) -> dict[str, str]:
        brought, found = self._looked_up(step), {}
        for name in prepared.stream.schema.names:
            inputs = prepared.derived.get(name, [prepared.renamed.get(name, name)])
            origin = next((origins[each] for each in inputs if each in origins), None)
            if step.spec.kind == "unnest" and self.masked.keys() & map(str.casefold, inputs):
                origin = None  # its mask covers all that is made of it
            elif name in prepared.derived:
                origin = origin or brought.get(name) or self._member(step, name)
            if name.casefold() in self.masked:
                found[name] = origin or name
            elif origin and name.casefold() not in self.named:
                found[name] = origin
        return found

    def _looked_up(self, step: setu.Step) -> dict[str, str]:
        if step.spec.kind != "lookup":
            return {}
        given = dict(step.config)
        with self.registry.source(given["source"]) as reference:
            selectors = [given["stream"]] if given["stream"] else []
            theirs, _ = self._origins(reference, reference.streams(selectors, given["query"])[0])
        renamed = given["columns"] if isinstance(given["columns"], dict) else None
        return (
            {n: theirs[old] for n, old in renamed.items() if old in theirs} if renamed else theirs
        )

    def _member(self, step: setu.Step, column: str) -> str | None:
        """The sensitive member of a struct or JSON value that a step takes out as `column`."""
        given = dict(step.config)
        if step.spec.kind == "flatten":
            before, how = re.escape(given["separator"]), column
        else:
            each = given.get("columns")
            before, how = _PATH_STEP, str(each.get(column)) if isinstance(each, dict) else ""
        found = (n for n in self.masked if re.search(rf"(?i){before}{re.escape(n)}\b", how))
        return next(found, None)


def _members(fields: Iterable[pa.Field], above: tuple[str, ...] = ()) -> Iterator[str]:
    """Each name by which a mask reaches one of the columns that `unnest` has made."""
    for each in fields:
        words = (*above, *each.name.removesuffix("[]").split("__"))
        spans = combinations(range(len(words) + 1), 2)
        yield from (joiner.join(words[a:b]) for a, b in spans for joiner in ("__", "."))
        if each.name.endswith("[]") and pa.types.is_list(each.type):
            yield from _members(each.type.value_type, words)


def _unmasked(origins: Mapping[str, str], doubt: str | None = None) -> Iterator[str]:
    if doubt:
        yield (
            f"{doubt}, so any column may be made from a sensitive one; "
            f"give a strategy, or `keep` if it is safe, to each of {', '.join(origins)}"
        )
        return
    for column, origin in origins.items():
        yield f"{column} is made from {origin} and would land unmasked; {remedy(column)}"
