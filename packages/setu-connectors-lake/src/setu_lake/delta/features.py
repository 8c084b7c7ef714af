"""The features of a Delta table that Setu cannot honour, and so refuses to write under."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from setu_lake.delta.schema import Json, all_fields

_HARMLESS = {
    *("appendOnly", "changeDataFeed", "checkConstraints", "columnMapping", "deletionVectors"),
    *("generatedColumns", "identityColumns", "invariants"),  # these all count only if in use
    *("domainMetadata", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "variantType"),
}
_COLUMN_RULES = {
    "delta.invariants": "an invariant",
    "delta.generationExpression": "a generation expression",
    "delta.identity.start": "an identity",
}
_ELSEWHERE = "write a new table with --to"


def maps_columns(properties: Mapping[str, str]) -> bool:
    return properties.get("delta.columnMapping.mode", "none").lower() != "none"


def problems(
    features: Sequence[str], properties: Mapping[str, str], schema: Json, rewrites: bool
) -> Iterator[str]:
    def is_on(name: str) -> bool:
        return properties.get(name, "").lower() == "true"

    for feature in sorted(set(features) - _HARMLESS):
        yield f"uses the feature {feature}, which Setu cannot write; {_ELSEWHERE}"
    if maps_columns(properties):
        yield f"uses column mapping, which Setu cannot write; {_ELSEWHERE}"
    for name in properties:
        if (constraint := name.removeprefix("delta.constraints.")) != name:
            remedy = f"drop it, or {_ELSEWHERE}"
            yield f"has the constraint {constraint}, which Setu cannot check; {remedy}"
    for field in all_fields(schema):
        for rule in _COLUMN_RULES.keys() & field.get("metadata", {}).keys():
            what = f"{_COLUMN_RULES[rule]} on {field['name']}"
            yield f"has {what}, which Setu cannot honour; {_ELSEWHERE}"
    if "delta.setTransactionRetentionDuration" in properties:
        yield (
            "forgets which commits it has had, so rows could come twice; "
            "unset delta.setTransactionRetentionDuration"
        )
    if rewrites and is_on("delta.appendOnly"):
        yield "is append-only; use --mode append with no wider type, or unset delta.appendOnly"
    if rewrites and is_on("delta.enableChangeDataFeed"):
        yield (
            "has a change data feed, to which Setu can only add rows; "
            "use --mode append with no wider type, or unset delta.enableChangeDataFeed"
        )
