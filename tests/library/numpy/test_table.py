import numpy as np
import pytest

from tests.library.numpy.rows import items_for, together
from tests.library.numpy.table import TABLES
from tests.support import ENGINES

ROWS_PER_KERNEL = 12
GROUPS = [
    pytest.param(rows[start : start + ROWS_PER_KERNEL], id=f"{name}-{start}")
    for name, rows in TABLES.items()
    for start in range(0, len(rows), ROWS_PER_KERNEL)
]
REPLAY = ENGINES[0]

pytestmark = pytest.mark.filterwarnings("ignore:numpy.fix is deprecated")


@pytest.mark.parametrize("rows", GROUPS)
def test_rows_match_the_loop(engine, rows):
    engine.assert_matches_loop(together(rows), items_for(*rows))


@pytest.mark.parametrize("rows", GROUPS)
def test_rows_match_the_loop_on_shared_arguments(rows):
    items, f = items_for(*rows), together(rows)
    REPLAY.assert_matches_loop(
        lambda _, shared: f(shared), type(items)([0.0, 1.0]), items[0]
    )


@pytest.mark.parametrize("rows", GROUPS)
def test_rows_match_the_loop_on_arrays_made_inside(rows):
    items, f = items_for(*rows), together(rows)
    first = items[0]

    def on_local_arrays(_):
        return f({k: np.array(x) if np.ndim(x) else x for k, x in first.items()})

    REPLAY.assert_matches_loop(on_local_arrays, type(items)([0.0, 1.0]))
