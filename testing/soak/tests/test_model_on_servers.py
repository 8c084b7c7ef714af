"""The model test's short form. `nox -s soak -- --model` is the long one."""

import pytest

from setu_conformance.model.rig import MODES
from setu_conformance.model.sequences import Scenario
from soak.model.rigs import SOURCES, Stores, setups
from soak.stores import KINDS

SEQUENCES = 3


@pytest.fixture(scope="module")
def model(postgres_server, mysql_server, mongodb_server):
    servers = {"postgres": postgres_server, "mysql": mysql_server, "mongodb": mongodb_server}
    with Stores(servers.__getitem__) as stores:
        yield stores.model()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.slow
def test_after_exit_0_the_target_is_right_and_verify_agrees(model, mode):
    for number in range(SEQUENCES):
        scenario, error = model.draw(setups(SOURCES, KINDS, [mode]), f"short {mode} {number}")
        assert not error, f"{error}\nrepeat it with: nox -s soak -- --sequence '{scenario}'"


@pytest.mark.parametrize(
    "sequence",
    [
        "append,mongodb,mysql,document kill:1 filter:1",
        "cdc-append,mongodb,mongodb,document kill:3 filter:2",
        "cursor-upsert,sqlite,postgres,document,named kill:1 refuse:1 kill_refresh:1 run restore:2",
        "cdc-scd2,postgres,sqlite,document,named kill:6 filter",
        "upsert,sqlite,sqlite run recreate rekey:5 kill:7 restore:3",
        "cursor-append,sqlite,sqlite,time run update:4 empty run restore",
    ],
    ids=[
        "a killed append gets a filter",
        "so does a change log",
        "a resumed refresh has a reject",
        "a killed snapshot gets a filter",
        "a restored table lacks only its highest key",
        "or only its latest time, which was not written last",
    ],
)
def test_a_rarely_drawn_sequence_leaves_the_target_right(model, sequence):
    assert model.play(Scenario.parse(sequence)) is None


@pytest.mark.parametrize("sink", ["delta", "iceberg"])
@pytest.mark.slow
def test_a_lake_table_is_right_after_its_own_library_has_changed_it(model, sink):
    steps = "run insert:2 kill:1 run restore run update:1 run rewind run recreate run"
    assert model.play(Scenario.parse(f"cursor-upsert,sqlite,{sink} {steps}")) is None
