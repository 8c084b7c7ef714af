"""From what a document says to what a plugin takes: references, paths and saved connections."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import setu
import setu.host
from setu_pipelines.documents.context import BuildContext
from setu_pipelines.documents.definition import Definition, Problem, Where
from setu_pipelines.documents.plugin_errors import option_problems, with_install_hint
from setu_pipelines.limits import Limits
from setu_pipelines.redaction import SECRET_KEY
from setu_pipelines.references import REFERENCE, expand_in_sql, expand_references

Side = Literal["source", "sink"]
Schema = Mapping[str, Any]

_DROP_FOLDER = "drop"
CONNECTION_NAME = re.compile(r"[A-Za-z_][\w-]{0,99}")
LITERAL_SECRET_ERROR = (
    "a secret cannot be saved; write ${NAME} in its place (in single quotes, in a shell) "
    "and set that environment variable"
)


class Resolver:
    """Collects problems and does not raise them, so that all can be reported at once."""

    def __init__(
        self,
        context: BuildContext,
        folder: Path,
        params: Mapping[str, str],
        *,
        saved: bool = True,
        limited: bool = False,
    ) -> None:
        """`saved`: whether a name may stand for a saved connection."""
        self._follows_names = saved
        self._limits = context.limits() if limited else None
        if limited and self._limits is None:
            command = setu.install_command("setu-server")
            raise setu.ConfigError(
                f"this was saved through setu-server; install it with: {command}"
            )
        self.context, self.folder, self.params = context, folder, params
        self.problems: list[tuple[Where, str]] = []
        self.unset: list[tuple[Where, str]] = []
        self.used: set[str] = set()
        self.literal_secrets: dict[Where, str] = {}
        """Where a secret is written out, and that text without it."""
        self.secret_names: set[str] = set()
        self.connections: dict[Where, str] = {}
        """Where a saved connection is used, and its name."""
        self.for_other_side: set[str] = set()
        """The options of a saved connection that were left out, as only its other role has them."""
        self.new_files = False
        """Whether the document's source is a drop folder, whose `kind` is that of its files."""

    def report(self, definition: Definition) -> tuple[list[Problem], list[Problem]]:
        """The problems, and the references that have no value."""
        hint = "" if definition.label is None else ", or give --param {0}=VALUE"
        unset = "${{{0}}} has no value; set that environment variable" + hint
        if self._limits:
            unset = "${{{0}}} has no value; give it as a parameter, or have an admin allow it"

        def placed(where: Where, message: str) -> Problem:
            if definition.label or where == ("rejects",):  # the flag is of no use there
                message = re.sub(
                    r"add --\w+-option kind=KIND", "give a `kind` in the document", message
                )
            return definition.problem(where, message)

        return (
            [placed(*each) for each in dict.fromkeys(self.problems)],
            [definition.problem(at, unset.format(name)) for at, name in dict.fromkeys(self.unset)],
        )

    def incomplete(self, where: Where) -> bool:
        """Whether a reference at or under `where` has no value."""
        return any(place[: len(where)] == where for place, _ in self.unset)

    def text(self, text: str, where: Where, sql: Literal["step", "query"] | None = None) -> str:
        def lookup(name: str) -> str:
            self.used.add(name)
            value = self.params.get(name, (self._limits or self.context).environ.get(name))
            if value is None:
                self.unset.append((where, name))
            return value or ""

        written = [] if sql and "://" not in text else list(setu.secrets_of(text))
        self.secret_names.update(m[2] for secret in written for m in REFERENCE.finditer(secret))
        if not all(REFERENCE.search(secret) for secret in written):
            self.literal_secrets[where] = setu.redact(text)
        try:
            value = (
                expand_in_sql(text, lookup, any_dialect=sql == "query")
                if sql
                else expand_references(text, lookup)
            )
        except ValueError as error:
            self.problems.append((where, str(error)))
            return text
        self.context.secrets.update(() if sql else setu.secrets_of(value))
        return value

    def path(self, location: str) -> str:
        """The location with a relative path made whole."""
        if match := re.fullmatch(r"(?is)(sqlite(?:\+\w+)?:///)([^/:].*)", location):
            return match[1] + self.path(match[2])
        if prefix := getattr(self.context.registry.prefixed(location), "prefix", None):
            program = location.removeprefix(prefix)
            return prefix + self.path(program) if "/" in program else location
        if location in ("", "-") or "://" in location:
            return location
        return os.path.join(self.folder, os.path.expanduser(location.removeprefix("./")))

    def allowed_path(self, location: str, where: Where) -> str:
        """As `path`, with a problem and no path if it is beyond the limits."""
        path = self.path(location)
        try:
            if self._limits and not self.incomplete(where):
                self._limits.check_path(path)
        except setu.ConfigError as error:
            self.problems.append((where, str(error)))
            return os.devnull
        return path

    def options(self, value: Any, where: Where, schema: Schema | None) -> Any:
        """A plugin's options, as the marks in its JSON Schema ask. With none, by their names."""
        return self._walk(value, where, [schema or {}], schema, secret=False)

    def _walk(
        self, value: Any, where: Where, schemas: list[Schema], root: Schema | None, *, secret: bool
    ) -> Any:
        forms = [form for schema in schemas for form in _forms(schema, root or {})]

        def marked(mark: str) -> bool:
            return any(form.get(f"x-setu-{mark}") for form in forms)

        def inner(key: str | int, item: Any) -> Any:
            members = [member for form in forms if (member := _member(form, key))]
            return self._walk(item, (*where, key), members, root, secret=secret)

        if value is None:
            return None
        if marked("connection"):
            return self.endpoint("source", value, where) or {}
        secret = secret or marked("secret")
        if isinstance(value, Mapping):
            return {key: inner(key, item) for key, item in value.items()}
        if isinstance(value, list):
            return [inner(index, item) for index, item in enumerate(value)]
        secret = secret or (root is None and bool(re.search(f"(?i){SECRET_KEY}$", str(where[-1]))))
        if not isinstance(value, str):
            kinds = {str(form["type"]) for form in forms if "type" in form}
            numbers = {"boolean"} if isinstance(value, bool) else {"integer", "number"}
            if not secret and ("string" not in kinds or kinds & numbers):
                return value
            value = json.dumps(value)
        text = self.text(value, where, "step" if marked("sql") else None)
        if secret:
            names = {match[2] for match in REFERENCE.finditer(value)}
            self.secret_names |= names
            if "://" in text and str(where[-1]).endswith("url"):  # only its login is secret
                return text
            self.context.secrets.add(text)
            if value and not names:
                self.literal_secrets[where] = setu.MASK
        return self.allowed_path(text, where) if marked("path") else text

    def checked_endpoint(self, side: Side, raw: Any, where: Where) -> dict[str, Any] | None:
        """As `endpoint`, and the plugin has accepted the options."""
        found = self.endpoint(side, raw, where)
        try:
            if found:
                self.context.registry.configure(side, found, {})
        except setu.ConfigError as error:
            self.problems += option_problems(error, where)
            return None
        return found

    def endpoint(self, side: Side, raw: Any, where: Where) -> dict[str, Any] | None:
        """The kind and options to give the registry; None if a problem stands in the way."""
        if not isinstance(raw, str | Mapping) or not raw:
            message = "give a URL, a path, a saved connection or a mapping"
            if raw == "":
                message = f"the {where[-1]} is empty; if a variable stood there, set it"
            self.problems.append((where, message))
            return None
        given = {"url": raw} if isinstance(raw, str) else dict(raw)
        # Beside a URL or a kind, `path` and `format` are the connector's own options.
        own = [key for key, by in (("format", "kind"), ("path", "url")) if by in given]
        head = {
            key: self.text(str(given.pop(key)), where if isinstance(raw, str) else (*where, key))
            for key in ("kind", "format", "url", "path", "connection")
            if given.get(key) is not None and key not in own
        }
        if self.new_files and where == ("source",):
            kind = head.pop("kind", None) or head.pop("format", _DROP_FOLDER)
            head["kind"], given = (
                _DROP_FOLDER,
                given | ({} if kind == _DROP_FOLDER else {"read_as": kind}),
            )
        spec, resolved = None, {}
        try:
            if not self.incomplete(where):
                resolved = self._located(side, head, given, where)
                spec = self.context.registry.spec(side, resolved["kind"]) if resolved else None
        except setu.ConfigError as error:
            self.problems += [(where, problem) for problem in with_install_hint(error)]
        if spec and given and not self._follows_names:
            self.for_other_side = given.keys() & self._other_sides_options(spec)
            given = {key: each for key, each in given.items() if key not in self.for_other_side}
        options = self.options(given, where, spec.json_schema() if spec and given else None)
        return resolved | options if spec and not self.incomplete(where) else None

    def _other_sides_options(self, spec: setu.PluginSpec) -> set[str]:
        try:
            other = self.context.registry.spec(
                "sink" if spec.role == "source" else "source", spec.kind
            )
        except setu.ConfigError:
            return set()
        return other.config.model_fields.keys() - spec.config.model_fields.keys()

    def _located(
        self, side: Side, head: dict[str, str], options: Mapping[str, Any], where: Where
    ) -> dict[str, Any]:
        kind = head.pop("kind", None) or head.pop("format", None)
        if len(head) > 1:
            raise setu.ConfigError(f"give only one of {' and '.join(head)}")
        key, location = next(iter(head.items()), (None, ""))
        if key in ("url", "connection") and (saved := self._saved(location, key == "connection")):
            if self._limits and (kind or not all(isinstance(v, int) for v in options.values())):
                raise setu.ConfigError(  # another kind or address could be handed its secrets
                    f"through the server, only numbers and switches can be added to {location}; "
                    "put the other options in the connection"
                )
            self.connections[where] = location
            return self._through(saved, side, kind, where)
        if key is None and kind is None:
            raise setu.ConfigError(f"the {side} has no kind, url or path; give one")
        if kind and (prefix := getattr(self.context.registry.spec(side, kind), "prefix", None)):
            location = prefix + location.removeprefix(prefix)
        place = {key: self.path(location)} if key else {}
        is_file = key and re.match(r"file://|(?!.*://)", location, re.S)
        if self._limits and key and is_file and not self.context.registry.prefixed(location):
            self._limits.check_path(place[key])  # first, since telling its kind looks into it
        try:
            kind = kind or self.context.registry.locate(side, self.path(location)).kind
        except setu.host.UnknownKindError as error:
            if CONNECTION_NAME.fullmatch(location):
                hint = "no saved connection has that name either; see `setu connections list`"
                error.args = (*error.args[:-1], f"{error.args[-1]}; {hint}")
            raise
        if self._limits:
            _check_place(self._limits, self.context.registry.spec(side, kind), place, options)
        return {"kind": kind, **place}

    def _through(
        self, saved: Definition, side: Side, kind: str | None, where: Where
    ) -> dict[str, Any]:
        """A connection has limits of its own, and a limited document's parameters stay out."""
        params = {} if saved.limited or self._limits else self.params
        inner = Resolver(self.context, saved.folder, params, saved=False, limited=saved.limited)
        found = inner.endpoint(side, {**saved.data, **({"kind": kind} if kind else {})}, where)
        self.problems += inner.problems
        self.unset += inner.unset
        self.used |= inner.used
        self.secret_names |= inner.secret_names
        return found or {}

    def _saved(self, name: str, required: bool) -> Definition | None:
        if required and not self._follows_names:
            raise setu.ConfigError("a saved connection cannot name another; give its URL")
        may_be = required or (self._follows_names and CONNECTION_NAME.fullmatch(name))
        return self.context.connection(name, required) if may_be else None


def _check_place(
    limits: Limits, spec: Any, place: Mapping[str, str], options: Mapping[str, Any]
) -> None:
    schema = spec.json_schema()
    forms = _forms(schema.get("properties", {}).get(spec.location, {}), schema)
    is_path = any(form.get("x-setu-path") for form in forms)
    if spec.prefix:  # wherever it is given, since the registry takes the option by its own name too
        given = [*place.values(), *([options[spec.location]] if spec.location in options else [])]
        for location in given:
            limits.check_program(str(location).removeprefix(spec.prefix))
        return
    for location in place.values():
        if is_path:
            limits.check_path(location, spec.schemes)
        elif spec.location:
            limits.check_url(location)
    if is_path and options.get("endpoint"):  # it would be sent this machine's own login
        limits.check_path(str(options["endpoint"]))


def _forms(schema: Schema, root: Schema) -> Iterator[Schema]:
    """The schema and every alternative or definition that it points to."""
    yield schema
    if "$ref" in schema:
        yield from _forms(root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2], {}), root)
    for keyword in "anyOf", "oneOf", "allOf":
        for each in schema.get(keyword, ()):
            yield from _forms(each, root)


def _member(form: Schema, key: str | int) -> Schema | None:
    if isinstance(key, int):
        member = form.get("items")
    else:
        member = form.get("properties", {}).get(key, form.get("additionalProperties"))
    return member if isinstance(member, Mapping) else None
