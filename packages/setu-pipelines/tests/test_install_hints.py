import pytest

import setu
from setu_files import plugin as files
from setu_pipelines.documents import plugin_errors


@pytest.mark.parametrize(
    ("location", "hint"),
    [
        ("out/", "a folder needs setu-connectors-files"),
        ("-", "standard input or output needs setu-connectors-files"),
        ("orders.csv.gz", ".csv needs setu-connectors-files"),
        ("gs://bucket/orders.csv", "gs needs setu-connectors-files"),
        ("shop.yaml", ".yaml needs setu-connectors-rest"),
    ],
)
def test_a_location_whose_connector_is_not_installed_names_it(location, hint, monkeypatch):
    with pytest.raises(setu.ConfigError) as caught:
        setu.Registry().locate("source", location)
    monkeypatch.setattr(plugin_errors.Distribution, "discover", lambda **named: [])
    [problem] = plugin_errors.with_install_hint(caught.value)
    assert problem.startswith(f"{hint}; install it with: pip install ")


def hint(where, registry, installed, monkeypatch):
    with pytest.raises(setu.ConfigError) as caught:
        registry.source(where)
    discover = plugin_errors.Distribution.discover
    monkeypatch.setattr(
        plugin_errors.Distribution,
        "discover",
        lambda name: discover(name=name) if name in installed else [],
    )
    [problem] = plugin_errors.with_install_hint(caught.value)
    return problem


@pytest.mark.parametrize(
    ("url", "start"),
    [
        ("https://host/orders.json", "https needs setu-connectors-rest; install it with: "),
        ("https://host/orders.csv", "csv option path: files cannot be at https://"),
        ("ftp://host/orders.json", "json option path: files cannot be at ftp://"),
    ],
)
def test_an_api_whose_url_ends_like_a_file_names_its_connector(url, start, monkeypatch):
    (registry := setu.Registry()).add(*files.setu_plugins())
    assert hint(url, registry, ["setu-connectors-files"], monkeypatch).startswith(start)


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
@pytest.mark.parametrize(
    ("installed", "needed"),
    [([], "setu-connectors-files"), (["setu-connectors-files"], "setu-connectors-lake")],
)
def test_a_lake_asks_for_files_first_or_pip_would_seek_them_on_pypi(
    kind, installed, needed, monkeypatch
):
    problem = hint({"kind": kind, "path": "lake/"}, setu.Registry(), installed, monkeypatch)
    assert problem.startswith(f"{kind} needs {needed}; ")
