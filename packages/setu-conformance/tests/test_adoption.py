"""No plugin in this repository goes without the kit."""

import os
from collections import defaultdict
from pathlib import Path

import pytest

import setu
from setu_conformance import DistributionTests, OperatorTests, SinkTests, SourceTests

OURS = {folder.name for folder in Path(__file__).parents[2].iterdir()}
UNTESTED = {"oracle", "sqlserver"}
"""The kinds for which no server can be started. Their pages say that they never ran against one."""


def is_skipped(item):
    conditions = [mark.args[0] for mark in item.iter_markers("skipif")]
    return bool(item.get_closest_marker("skip")) or any(conditions)


def subject(cls):
    if issubclass(cls, DistributionTests):
        return cls.distribution
    if issubclass(cls, SourceTests | SinkTests | OperatorTests):
        return f"{cls.spec.role} {cls.kind}"
    return None


def fully_tested(items):
    """What has a kit class whose every test runs, here or in `nox -s kits`, and some here."""
    classes = defaultdict(list)
    for item in items:
        if getattr(item, "cls", None):
            classes[item.cls].append(item)
    return {
        subject(cls)
        for cls, tests in classes.items()
        if not all(map(is_skipped, tests))
        and all(each.get_closest_marker("slow_kit") for each in filter(is_skipped, tests))
    }


def test_every_plugin_here_is_put_through_the_kit(request):
    config = request.config
    if config.args_source != pytest.Config.ArgsSource.TESTPATHS or config.option.keyword:
        pytest.skip("only a run of the whole suite collects every plugin's tests")
    registry = setu.Registry.discover()
    owners = {f"{s.role} {s.kind}": registry.origin(s).distribution for s in registry.specs()}
    due = {name for pair in owners.items() if pair[1] in OURS for name in pair}
    assert due
    items = request.session.items
    adopted = {subject(item.cls) for item in items if getattr(item, "cls", None)}
    assert not due - adopted, f"subclass the kit for {sorted(due - adopted)}"
    absent = [kind for kind in UNTESTED if not os.environ.get(f"SETU_TEST_{kind.upper()}_URL")]
    expected = {f"{role} {kind}" for role in ("source", "sink") for kind in absent}
    assert due - fully_tested(items) == expected, "these plugins' kits are skipped"


@pytest.mark.parametrize(
    ("decorator", "body", "counts"),
    [
        ("skipif(False, reason='')", "", True),
        ("skipif(True, reason='')", "", False),
        ("slow_kit", "", False),
        ("slow_kit", "quick = 'loads'", True),
        ("skipif(False, reason='')", "pytest.mark.skip(test_loads)", False),
    ],
)
def test_a_skipped_kit_does_not_count(pytester, monkeypatch, decorator, body, counts):
    monkeypatch.delenv("SETU_TEST_WHOLE_KIT", raising=False)
    file = pytester.makepyfile(f"""
        import pytest, setu_conformance
        @pytest.mark.{decorator}
        class TestIt(setu_conformance.DistributionTests):
            distribution = "setu-connectors-rest"
            def test_loads(self): ...
            {body}
    """)
    items, _ = pytester.inline_genitems(file, "-p", "testbed.fixtures")
    assert fully_tested(items) == ({"setu-connectors-rest"} if counts else set())


class TestFiles(DistributionTests):
    distribution = "setu-connectors-files"


class TestRest(DistributionTests):
    distribution = "setu-connectors-rest"


class TestSql(DistributionTests):
    distribution = "setu-connectors-sql"
