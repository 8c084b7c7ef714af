"""Masking a policy's sensitive columns, after every other step, in each stream that has them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import pyarrow as pa

import setu
from setu_server.governance.policies.nested_fields import (
    declared_member,
    held_member,
    is_container,
    is_document,
    text_holds,
)


def masked_names(sensitive: Mapping[str, str]) -> dict[str, str]:
    return {name.casefold(): how for name, how in sensitive.items() if how != "keep"}


def remedy(column: str) -> str:
    return f"give {column} a strategy too, or `keep` if it is safe"


def mask_steps(registry: setu.Registry, sensitive: Mapping[str, str]) -> list[setu.Step]:
    if not (columns := masked_names(sensitive)):
        return []
    whole = registry.step("mask", columns=columns)
    return [replace(whole, make=partial(_MaskPresent, registry, sensitive))]


class _MaskPresent:
    """The `mask` step, for those of the columns that a stream has, in any letter case.

    It lets no other column through that has one of those names inside it.
    """

    def __init__(self, registry: setu.Registry, sensitive: Mapping[str, str]) -> None:
        self._registry, self._columns = registry, masked_names(sensitive)
        self._named = {name.casefold() for name in sensitive}
        self._mask: setu.Operator | None = None

    def _others(self, schema: pa.Schema) -> list[pa.Field]:
        return [field for field in schema if field.name.casefold() not in self._named]

    def prepare(self, stream: setu.Stream) -> setu.Prepared:
        present = {n: how for n in stream.schema.names if (how := self._columns.get(n.casefold()))}
        members = {} if stream.shape is None else self._columns
        prepared = setu.Prepared(stream, reads=())
        if present or members:
            self._mask = self._registry.step("mask", columns=present, members=members).make()
            prepared = self._mask.prepare(stream)
        containers = list(filter(is_container, self._others(stream.schema)))
        for field in (field for field in containers if field.name not in prepared.masks):
            if member := declared_member(field.type, self._columns):
                raise _refusal(field, member)
        # A row that is rejected before it comes here has not been looked into.
        masks = [*prepared.masks, *(field.name for field in containers if present)]
        self._hides_member = prepared.hides
        return replace(prepared, masks=masks, hides=self._hides)

    def _hides(self, column: str, text: str) -> bool:
        unnested = bool(self._hides_member and self._hides_member(column, text))
        return unnested or (
            column.casefold() not in self._named and text_holds(text, self._columns)
        )

    def process(self, data: pa.RecordBatch) -> setu.Processed:
        done = self._mask.process(data) if self._mask else setu.Processed(data)
        for field in self._others(done.data.schema):
            if member := held_member(field, done.data[field.name], self._columns):
                raise _refusal(field, member)
        return done


def _refusal(field: pa.Field, member: str) -> setu.ConfigError:
    if is_document(field):
        return setu.ConfigError(
            f"a document outside the sample has {member}, which would land unmasked; "
            "raise the source's option sample_documents until the field is a column"
        )
    return setu.ConfigError(
        f"{field.name} has {member} inside it and would land unmasked; {remedy(field.name)}"
    )
