"""The short form of the model of related tables. `nox -s soak -- --related` is the long one."""

import pytest

from soak.model import related
from soak.model.rigs import Stores


@pytest.fixture(scope="module")
def stores(postgres_server, mysql_server):
    with Stores({"postgres": postgres_server, "mysql": mysql_server}.__getitem__) as made:
        yield made


def test_drawn_tables_in_mixed_modes_stay_valid_and_end_equal(stores):
    stores.play_related("mixed,sqlite,sqlite,1")


@pytest.mark.slow
@pytest.mark.parametrize("mode", related.MODES)
@pytest.mark.parametrize("number", range(2))
def test_drawn_tables_stay_valid_and_end_equal(stores, mode, number):
    stores.play_related(related.draw_case(mode, f"short {mode} {number}"))


def test_a_resumed_cursor_over_a_cycle_sets_no_valid_row_aside(stores):
    stores.play_related("cursor-append,mysql,sqlite,827565")
