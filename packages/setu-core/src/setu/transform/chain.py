"""A stream's steps, prepared: what they make of its schema, and what a source may push down."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

import pyarrow as pa

from setu.options import StreamOptions
from setu.record.model import Stream
from setu.registry.configured import Step, translated
from setu.report import ColumnLineage
from setu.spi.errors import ConfigError
from setu.spi.operator import Operator, Prepared
from setu.spi.source import Comparison

Lineage = dict[str, ColumnLineage]


@dataclass(frozen=True)
class Stage:
    name: str
    step: Step
    operator: Operator
    prepared: Prepared
    before: Lineage
    """Where each of its input columns comes from."""

    def inputs(self, output: str) -> Sequence[str]:
        prepared = self.prepared
        return prepared.derived.get(output, [prepared.renamed.get(output, output)])


class Chain:
    """One set of operators, for one part. `used` and `sensitive` name source columns."""

    def __init__(self, source: Stream, steps: Sequence[Step], sensitive: Sequence[str]) -> None:
        self.source = self.output = source
        self.stages: list[Stage] = []
        self.fan_outs: list[Stage] = []
        """The stages that give several output rows for one source row."""
        self.lineage: Lineage = {name: ColumnLineage((name,)) for name in source.schema.names}
        self.used: set[str] = set()
        self.examined: set[str] = set()
        """The used columns whose values matter to a step, and not just their names."""
        self.sensitive = set(sensitive)
        repeats: Counter[str] = Counter()
        with ExitStack() as opened:
            for step in steps:
                repeats[kind := step.spec.kind] += 1
                self._add(kind if repeats[kind] == 1 else f"{kind}#{repeats[kind]}", step, opened)
            self.close = opened.pop_all().close

    def _add(self, name: str, step: Step, opened: ExitStack) -> None:
        try:
            with translated(step.config):
                operator = opened.enter_context(step.operator())
                prepared = operator.prepare(self.output)
        except ConfigError as error:
            raise ConfigError(*(f"step {name}: {problem}" for problem in error.args)) from None
        stage = Stage(name, step, operator, prepared, self.lineage)
        self.stages.append(stage)
        if prepared.needs_all_rows:
            self.fan_outs.clear()
        elif prepared.fans_out or _outgrows_key(self.output, prepared):
            self.fan_outs.append(stage)
        reads = stage.before if prepared.reads is None else prepared.reads
        derived = [each for inputs in prepared.derived.values() for each in inputs]
        used = set(_sources(stage.before, [*reads, *derived, *prepared.masks]))
        self.used |= used
        acts = prepared.derived, prepared.masks, prepared.drops_rows, prepared.stateful
        if any(acts) or step.spec.rejects:
            self.examined |= used
        self.sensitive.update(_sources(stage.before, prepared.masks))
        self.lineage = {column: _trace(stage, column) for column in prepared.stream.schema.names}
        self.output = prepared.stream

    @property
    def stateful(self) -> bool:
        return any(stage.prepared.stateful for stage in self.stages)

    @property
    def limited(self) -> bool:
        return any(stage.prepared.limit is not None for stage in self.stages)

    @property
    def filters(self) -> list[Stage]:
        return [s for s in self.stages if s.prepared.drops_rows and s.prepared.limit is None]

    @property
    def hides_values(self) -> bool:
        return any(stage.prepared.hides for stage in self.stages)

    def revealing(self, rows: Iterable[Mapping[str, str | None]]) -> set[str]:
        """The columns in which one of these rows has a value that a step hides."""
        tests = [stage.prepared.hides for stage in self.stages if stage.prepared.hides]
        cells = (cell for row in rows for cell in row.items()) if tests else ()
        return {name for name, text in cells if text and any(each(name, text) for each in tests)}

    def sources(self, columns: Sequence[str]) -> tuple[str, ...]:
        return _sources(self.lineage, columns)

    def keeps(self, stream: Stream) -> bool:
        """Whether the columns of `stream` come out as they went in, and none is hidden."""
        same = [(name, ColumnLineage((name,))) for name in stream.schema.names]
        return not self.sensitive and list(self.lineage.items()) == same

    def carries(self, source_column: str) -> str | None:
        """The output column that is this source column, unchanged."""
        unchanged = (name for name, of in self.lineage.items() if of.unchanged)
        return next((n for n in unchanged if self.lineage[n].sources == (source_column,)), None)

    def at_masks(self, by_output: Mapping[str, str]) -> dict[str, str]:
        """The entries of the columns that a mask gave their values, under the names it knew."""
        found: dict[str, str] = {}
        for name, entry in by_output.items() if self.sensitive else ():
            for prepared in (stage.prepared for stage in reversed(self.stages)):
                if name in prepared.derived:
                    found |= {name: entry} if name in prepared.masks else {}
                    break
                name = prepared.renamed.get(name, name)
        return found

    def pushdown(self) -> tuple[tuple[Comparison, ...], int | None]:
        """Conditions and a limit from the leading steps, up to one that could reject or count."""
        for stage in self.stages:
            prepared = stage.prepared
            if prepared.where or prepared.limit is not None:
                where = tuple(
                    Comparison(of.sources[0], each.op, each.value)
                    for each in prepared.where
                    if (of := stage.before[each.column]).unchanged
                )
                return where, None if prepared.where else prepared.limit
            if (
                stage.step.spec.rejects
                or prepared.drops_rows
                or prepared.stateful
                or prepared.derived
            ):
                break
        return (), None


def compile_chain(stream: Stream, options: StreamOptions) -> Chain:
    """The steps, prepared on just the source columns that they and the runner need, and closed."""
    with closing(Chain(stream, options.steps, options.sensitive)) as chain:
        needed = {source for of in chain.lineage.values() for source in of.sources}
        needed |= {*chain.used, *chain.sensitive, *stream.key, options.cursor or ""}
    kept = [field for field in stream.schema if field.name in needed]
    if len(kept) in (0, len(stream.schema)):
        return chain
    narrow = replace(stream, schema=pa.schema(kept, stream.schema.metadata))
    with closing(Chain(narrow, options.steps, options.sensitive)) as chain:
        return chain


def _outgrows_key(before: Stream, prepared: Prepared) -> bool:
    """Whether a key's columns pass a step unchanged, and yet no longer tell its rows apart."""
    key, after = set(before.key), prepared.stream
    untouched = set(after.schema.names) - {*prepared.derived, *prepared.renamed}
    return bool(key) and key <= untouched and (not after.key or key < set(after.key))


def _sources(lineage: Lineage, columns: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(source for name in columns for source in lineage[name].sources))


def _trace(stage: Stage, column: str) -> ColumnLineage:
    inputs = stage.inputs(column)
    if unknown := [name for name in inputs if name not in stage.before]:
        raise ConfigError(f"step {stage.name} does not declare where {unknown[0]!r} comes from")
    computed = column in stage.prepared.derived
    stages = [each for name in inputs for each in stage.before[name].stages]
    if computed or column in stage.prepared.renamed:
        stages.append(stage.name)
    unchanged = not computed and stage.before[inputs[0]].unchanged
    outside = [each for name in inputs for each in stage.before[name].references]
    outside += filter(None, [stage.prepared.references.get(column)])
    passed, references = tuple(dict.fromkeys(stages)), tuple(dict.fromkeys(outside))
    return ColumnLineage(_sources(stage.before, inputs), passed, unchanged, references)
