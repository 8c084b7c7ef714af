"""Installed distributions in every state: each fault is reported, and harms no other plugin."""

import json
from functools import partial
from importlib.metadata import Distribution
from itertools import count

import pytest

import setu
import setu.host

SPECS = """
import setu
import setu.host

class Quiet:
    def __init__(self, config): pass
    def close(self): pass

def spec(kind, **given):
    about = {"spi": 1, "display_name": kind, "description": kind, "create": Quiet}
    return setu.SourceSpec(kind=kind, config=setu.Config, location=None, **about | given)
"""
NUMBERS = count()


def offering(specs, hook="setu_plugins()"):
    return f"@setu.hookimpl\ndef {hook}:\n    return {specs}\n"


@pytest.fixture
def searched(tmp_path, monkeypatch):
    """The folders in which distributions are sought: none of the real ones."""
    folders = [str(tmp_path)]
    monkeypatch.setattr(Distribution, "discover", partial(Distribution.discover, path=folders))
    return folders


@pytest.fixture
def install(tmp_path, monkeypatch, searched):
    """Lays a distribution out as an installer would, and returns its metadata folder."""

    def install(name, code=None, came_from=None):
        module = f"loading_{next(NUMBERS)}"
        info = tmp_path / f"{name.replace('-', '_')}-1.2.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.2\n")
        if code is not None:
            (tmp_path / f"{module}.py").write_text(SPECS + code)
            (info / "entry_points.txt").write_text(f"[setu]\nmain = {module}\n")
        if came_from:
            (info / "direct_url.json").write_text(json.dumps(came_from))
        monkeypatch.syspath_prepend(tmp_path)
        return info

    install("aaa-sound", offering('[spec("early")]'))
    install("zzz-sound", offering('[spec("late", schemes=("late",))]'))
    return install


def the_failure():
    """The registry and its one failure, once the sound plugins are seen to work."""
    registry = setu.Registry.discover()
    registry.source({"kind": "early"}).close()
    registry.source("late://").close()
    [failure] = registry.failures
    return registry, failure


@pytest.mark.parametrize(
    ("code", "saying"),
    [
        ("raise RuntimeError('no licence')", "RuntimeError: no licence"),
        ("raise SystemExit('giving up')", "SystemExit: giving up"),
        ("def broken(:", "SyntaxError"),
        ("import absent_driver", "No module named 'absent_driver'"),
        ("raise OSError('db://me:hunter2@host is down')", "db://me:***@host is down"),
        (offering("1 / 0"), "ZeroDivisionError"),
        (offering("[]", "setu_plugin()"), "no hook 'setu_plugin'; did you mean 'setu_plugins'?"),
        (offering("[]", "setu_plugins(registy)"), "registy"),
        ("def setu_plugins(): return []", "mark setu_plugins with @setu.hookimpl"),
        (offering("[]") + "def setu_templates(): ...", "mark setu_templates with @setu.hookimpl"),
        ("", "it has no hook"),
        (offering('spec("mine")'), "setu_plugins must return a list of SourceSpec"),
        (offering('[spec("mine"), {"kind": "x"}]'), "setu_plugins must return a list of"),
        (offering('["name: x"]', "setu_templates()"), "must return a list of Template"),
        (offering('[spec("mine", spi=2)]'), "is for SPI version 2, and this Setu has 1"),
    ],
)
def test_a_broken_plugin_is_reported_with_its_distribution(install, code, saying):
    install("mmm-broken", code)
    registry, failure = the_failure()
    assert failure.origin == setu.host.Origin("mmm-broken", "1.2")
    assert saying in failure.reason
    with pytest.raises(setu.host.UnknownKindError, match="mmm-broken failed to load"):
        registry.source({"kind": "mine"})


STEP = """
made = []
def step(kind, spi=1):
    made.append(kind)
    about = {"display_name": kind, "description": kind, "create": Quiet}
    return setu.OperatorSpec(kind=kind, spi=spi, config=setu.Config, **about)
"""


def test_a_late_step_is_made_once_and_only_when_it_is_named(install):
    steps = '{"one": lambda: step("one"), "two": lambda: step("two")}'
    install("mmm-steps", STEP + offering(steps, "setu_steps()") + "Quiet.made = made")
    registry = setu.Registry.discover()
    registry.source("late://").close()
    spec = registry.step("one").spec
    assert registry.spec("operator", "one") is spec
    assert spec.create.made == ["one"]
    assert [each.kind for each in registry.specs("operator")] == ["one", "two"]
    assert registry.origin(spec).distribution == "mmm-steps"


@pytest.mark.parametrize(
    ("made", "saying"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ('step("mine", spi=2)', "is for SPI version 2"),
        ('step("other")', "gives operator 'other' as 'mine'"),
    ],
)
def test_a_broken_late_step_is_reported_and_spares_the_others(install, made, saying):
    steps = f'{{"mine": lambda: {made}, "sound": lambda: step("sound")}}'
    install("mmm-broken", STEP + offering(steps, "setu_steps()"))
    registry = setu.Registry.discover()
    with pytest.raises(setu.host.UnknownKindError, match=f"mmm-broken failed to load: .*{saying}"):
        registry.step("mine")
    assert [each.kind for each in registry.specs("operator")] == ["sound"]
    assert len(registry.failures) == 1


def test_options_named_as_text_are_imported_on_first_use():
    about = {"spi": 1, "display_name": "", "description": "", "create": "", "location": None}
    registry = setu.Registry()
    registry.add(
        setu.SourceSpec(kind="sound", config="setu:Config", **about),
        setu.SourceSpec(kind="broken", config="setu:Absent", **about),
    )
    assert registry.configure("source", {"kind": "sound"}, {})[1] == setu.Config()
    with pytest.raises(setu.ConfigError, match="broken is broken: cannot load setu:Absent"):
        registry.source({"kind": "broken"})


def test_damaged_metadata_is_reported(install):
    (install("mmm-broken", "") / "entry_points.txt").write_text("[setu]\nno equals sign\n")
    _, failure = the_failure()
    assert failure.origin.distribution == "mmm-broken"
    assert "entry points cannot be read" in failure.reason


def test_the_remains_of_other_distributions_do_no_harm(install):
    (install("half-removed") / "METADATA").unlink()
    (install("unrelated") / "entry_points.txt").write_text("[console_scripts]\nno equals sign\n")
    registry = setu.Registry.discover()
    assert registry.failures == []
    assert registry.origin(registry.spec("source", "late")) == setu.host.Origin("zzz-sound", "1.2")


def test_a_taken_kind_names_both_distributions_and_spares_the_other_specs(install):
    install("mmm-rival", offering('[spec("early"), spec("mine")]'))
    registry, failure = the_failure()
    assert "claimed by both aaa-sound (in use) and mmm-rival" in failure.reason
    assert registry.origin(registry.spec("source", "early")).distribution == "aaa-sound"
    assert registry.origin(registry.spec("source", "mine")).distribution == "mmm-rival"


def test_a_taken_template_name_names_both_distributions(install):
    code = offering('[setu.Template(name="t", description="d", document="x")]', "setu_templates()")
    install("mmm-first", code)
    install("mmm-second", code)
    registry, failure = the_failure()
    assert "'t' is claimed by both mmm-first (in use) and mmm-second" in failure.reason
    assert [o.distribution for t, o in registry.templates if t.name == "t"] == ["mmm-first"]


def test_a_distribution_found_twice_is_loaded_once(install, searched):
    searched *= 2
    assert setu.Registry.discover().failures == []


def test_a_missing_driver_is_told_on_first_use_with_the_install_command(install, tmp_path):
    (tmp_path / "loading_lazy.py").write_text("import absent_driver")
    install("acme", offering('[spec("mine", create="loading_lazy:Source", extra="fast")]'))
    registry = setu.Registry.discover()
    assert registry.failures == []
    with pytest.raises(setu.ConfigError) as caught:
        registry.source({"kind": "mine"})
    assert str(caught.value) == (
        "mine (from acme) lacks its driver: No module named 'absent_driver'; "
        'install it with: pip install "acme[fast]"'
    )


@pytest.mark.parametrize("create", ["json:Nothing", "json.nowhere:Source", "not a name"])
def test_a_factory_that_is_not_there_blames_the_distribution(install, create):
    install("acme", offering(f'[spec("mine", create="{create}")]'))
    with pytest.raises(setu.ConfigError, match=f"mine \\(from acme\\) is broken.*{create}"):
        setu.Registry.discover().source({"kind": "mine"})


def test_a_url_without_a_connector_says_what_is_wanted():
    with pytest.raises(setu.host.UnknownKindError) as caught:
        setu.Registry().source("Absent+driver://me:hunter2@host/db")
    assert caught.value.wanted == "absent"
    assert "hunter2" not in str(caught.value)


def test_an_installed_distribution_gets_its_extra_from_where_it_came(install, tmp_path):
    (folder := tmp_path / "my pack").mkdir()
    git = {"url": "file:///repo", "vcs_info": {"vcs": "git", "requested_revision": "v1"}}
    install("edited", came_from={"url": folder.as_uri(), "dir_info": {"editable": True}})
    install("built", came_from={"url": folder.as_uri(), "dir_info": {}})
    install("cloned", came_from=git)
    assert [setu.install_command(name, "x") for name in ("edited", "built", "cloned")] == [
        f'pip install -e "{folder}[x]"',
        f'pip install "{folder}[x]"',
        'pip install "cloned[x] @ git+file:///repo@v1"',
    ]


@pytest.mark.parametrize(
    ("came_from", "command"),
    [
        (
            {"url": "file:///r", "vcs_info": {"vcs": "git"}, "subdirectory": "packages/setu-core"},
            '"setu-more[x] @ git+file:///r#subdirectory=packages/setu-more"',
        ),
        ({"url": "file://HERE/setu-core", "dir_info": {}}, '"HERE/setu-more[x]"'),
        (
            {"url": "file://HERE/gone/setu-core", "dir_info": {}},
            '"./packages/setu-more[x]" (in a checkout of its source)',
        ),
        (None, '"./packages/setu-more[x]" (in a checkout of its source)'),
    ],
)
def test_an_absent_distribution_is_sought_beside_the_core(install, tmp_path, came_from, command):
    (tmp_path / "setu-more").mkdir()
    here = came_from and {**came_from, "url": came_from["url"].replace("HERE", str(tmp_path))}
    install("setu-core", came_from=here)
    expected = f"pip install {command}".replace("HERE", str(tmp_path))
    assert setu.install_command("setu-more", "x") == expected


@pytest.mark.parametrize("bundle", ["setu-slim", "setu-all"])
def test_a_part_comes_from_the_commit_that_pip_cloned_for_the_whole(install, tmp_path, bundle):
    git = {"url": "https://host/setu.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}}
    install(bundle, came_from=git)
    install("setu-core", came_from={"url": (tmp_path / "gone/setu-core").as_uri(), "dir_info": {}})
    for name in "setu-core", "setu-more":
        assert setu.install_command(name, "x") == (
            f'pip install "{name}[x] @ git+https://host/setu.git@abc#subdirectory=packages/{name}"'
        )
