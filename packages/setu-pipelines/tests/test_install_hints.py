import pytest

import setu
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
