"""The harness and the checks that sources and sinks share."""

from __future__ import annotations

import socket
import threading
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any, ClassVar, cast
from urllib.parse import quote, unquote, urlsplit

import pytest

import setu
from setu_conformance.memory import Checkpoints, Rejects
from setu_conformance.passwords import passwords, shown_words, with_password
from setu_conformance.spec import SECRET_NAME, SpecTests
from setu_conformance.suite import require_known, when
from setu_conformance.values import KINDS, ODD_NAMES, SAMPLES, fresh_name

Options = Mapping[str, Any]


def _secrets(options: Options) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and SECRET_NAME.search(name):
            yield value
        elif isinstance(value, str) and "://" in value and (word := urlsplit(value).password):
            yield from (word, unquote(word))


def _refuse_network(patch: pytest.MonkeyPatch) -> list[object]:
    """Gives the list in which the attempts are noted."""
    calls: list[object] = []

    def refuse(*args: Any, **kwargs: Any) -> None:
        calls.append(args)
        raise OSError("the kit allows no network call here")

    patch.setattr(socket, "getaddrinfo", refuse)
    patch.setattr(socket.socket, "connect", refuse)
    patch.setattr(socket.socket, "connect_ex", refuse)
    return calls


def _takes_a_url(suite: Any) -> bool:
    location = suite.spec.json_schema().get("properties", {}).get(suite.spec.location, {})
    is_path = location.get("x-setu-path") or not location
    return bool(location.get("x-setu-secret") or (suite.spec.schemes and not is_path))


def provides(suite: type, method: str) -> bool:
    """Whether the harness has this optional method."""
    return getattr(suite, method) is not getattr(ConnectorTests, method)


class ConnectorTests(SpecTests):
    kinds: ClassVar[Collection[str]] = KINDS
    """The kinds of column that the harness can make and read. `int` and `text` are required."""
    as_text: ClassVar[Collection[str]] = frozenset({"decimal", "uint64", "json", "list"})
    """The kinds that may come back as text, which must then spell the same value."""
    lacks: ClassVar[Collection[str]] = ()
    """The cases of awkward values and names, or "truncate", that the harness cannot make."""

    def options(self, name: str) -> Options:
        """The plugin's options for reaching the stream `name`."""
        raise NotImplementedError("the harness needs options(self, name)")

    def faults(self) -> Sequence[tuple[Options, type[setu.SetuError]]]:
        """Optional: options with which `test()` fails, each with the error that it must raise."""
        raise NotImplementedError

    def disconnect(self) -> None:
        """Optional: drop the plugin's connections from the server's side."""
        raise NotImplementedError

    @classmethod
    def _adopt(cls) -> bool:
        require_known(f"{cls.__name__}.kinds", cls.kinds, KINDS)
        require_known(f"{cls.__name__}.as_text", cls.as_text, KINDS)
        require_known(
            f"{cls.__name__}.lacks", cls.lacks, {*SAMPLES, *ODD_NAMES, "truncate"} - KINDS
        )
        return super()._adopt()

    @classmethod
    def _samples(cls) -> list[str]:
        return [n for n, each in SAMPLES.items() if each.kind in cls.kinds and n not in cls.lacks]

    @cached_property
    def _rejects(self) -> Rejects:
        return Rejects()

    @cached_property
    def _checkpoints(self) -> Checkpoints:
        return Checkpoints()

    def _host(self, **settings: Any) -> setu.Host:
        return setu.Host(
            **{"quarantine": self._rejects, "checkpoints": self._checkpoints, **settings}
        )

    def _make(self, options: Options) -> Any:
        return getattr(self.registry, self._role)({**options, "kind": self.kind})

    def _exercise(self, name: str) -> object:
        """Move a few rows of a new stream, and return what a user would be shown."""
        raise NotImplementedError

    def _arrange(self) -> str:
        """The name of a stream with which the plugin can be opened."""
        return fresh_name()

    def test_spec_says_how_to_find_it(self) -> None:
        spec = self.spec
        assert spec.location is None or spec.location in spec.config.model_fields
        assert all(s == s.lower() and ":" not in s for s in spec.schemes), "as in 'postgresql'"
        assert all(s == s.lower() and s.startswith(".") for s in spec.suffixes), "as in '.csv'"

    def test_making_it_touches_no_network(self, monkeypatch: pytest.MonkeyPatch) -> None:
        options = self.options(self._arrange())
        with monkeypatch.context() as patch, ExitStack() as stack:
            calls = _refuse_network(patch)
            try:
                stack.enter_context(self._make(options))
            except setu.SetuError:
                if not calls:
                    raise
        assert not calls, "connect in test() or on first use, not in the config or constructor"

    def test_probe_passes_and_closing_twice_is_harmless(self) -> None:
        with self._make(self.options(self._arrange())) as made:
            made.test()
            made.close()

    def test_closing_leaves_no_thread_behind(self) -> None:
        before = set(threading.enumerate())
        self._exercise(fresh_name())
        started = [each for each in set(threading.enumerate()) - before if not each.daemon]
        for thread in started:
            thread.join(1)
        assert not [thread.name for thread in started if thread.is_alive()]

    def test_secrets_are_not_shown(
        self, caplog: pytest.LogCaptureFixture, capfd: pytest.CaptureFixture[str]
    ) -> None:
        caplog.set_level("INFO")
        name = fresh_name()
        result = self._exercise(name)
        with self._make(self.options(name)) as made:
            shown = f"{result!r} {made!r} {made.identity} {made.plugin!r} {made.plugin}"
        shown += caplog.text + "".join(capfd.readouterr())
        assert not [secret for secret in _secrets(self.options(name)) if secret in shown]

    def _with_url(self) -> tuple[str, Callable[[str], Options]]:
        """The harness's URL, and what gives its options with another."""
        options, field = dict(self.options(self._arrange())), self.spec.location
        url = next(str(options.pop(key)) for key in (field, "url", "path") if key in options)
        return url, lambda other: {**options, "kind": self.kind, field: other}

    @when(_takes_a_url)
    def test_no_part_of_any_password_is_shown(self, monkeypatch: pytest.MonkeyPatch) -> None:
        """Nothing is connected to, since a misread URL may name any host."""
        url, options = self._with_url()
        url = url if "://" in url else f"{(*self.spec.schemes, 'https')[0]}://localhost/{url}"
        _refuse_network(monkeypatch)
        for password in passwords(60):
            for each in with_password(url, password):
                try:
                    spec, config = self.registry.configure(self._role, options(each), {})
                except setu.ConfigError as error:
                    shown = "".join(traceback.format_exception(error, limit=0))
                else:
                    made = setu.ConfiguredSource(cast(Any, spec), config, cast(Any, None))
                    shown = f"{made!r} {made.identity} {config} {config.model_dump_json()}"
                assert not shown_words(shown), f"make the location a setu.Url; it shows: {shown}"

    @when(_takes_a_url)
    def test_a_wrong_password_is_not_shown(
        self, caplog: pytest.LogCaptureFixture, capfd: pytest.CaptureFixture[str]
    ) -> None:
        caplog.set_level("INFO")
        url, options = self._with_url()
        if "://" in url:  # percent-encoded, it can lead only to the harness's own server
            url = next(with_password(url, quote("".join(passwords(12)), safe="")))
        try:
            with self._make(options(url)) as made:
                shown = f"{made.plugin!r} {made.plugin}"
                made.test()
        except setu.SetuError as error:
            shown = "".join(traceback.format_exception(error, limit=0))
        assert not shown_words(shown + caplog.text + "".join(capfd.readouterr()))

    @when(lambda suite: provides(suite, "faults"))
    def test_faults_raise_the_right_kind_of_error(self) -> None:
        for options, kind in self.faults():
            # The plugin itself, since its wrapper would make a fatal error of anything.
            with pytest.raises(Exception) as caught, self._make(options) as made:  # noqa: PT011
                made.plugin.test()
            assert isinstance(caught.value, kind), f"{caught.value!r} is not a {kind.__name__}"

    @when(lambda suite: provides(suite, "faults"))
    def test_errors_show_no_secret(self) -> None:
        for options, _ in self.faults():
            with pytest.raises(setu.SetuError) as caught, self._make(options) as made:
                made.test()
            shown = "".join(traceback.format_exception(caught.value, limit=0))
            assert str(caught.value).strip(), "say what went wrong"
            assert not [secret for secret in _secrets(options) if secret in shown]
