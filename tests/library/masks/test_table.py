"""Each row of the table, against the loop."""

import pytest

from tests.library.masks.rows import function_of, make_items, together
from tests.library.masks.table import ANY_LENGTH, FAILING, SHORT
from tests.support import ENGINES

REPLAY, ROWS_PER_KERNEL = ENGINES[0], 4
FEW, MANY = make_items(4), make_items(40)
ROWS = ANY_LENGTH + SHORT
GROUPS = [ROWS[i : i + ROWS_PER_KERNEL] for i in range(0, len(ROWS), ROWS_PER_KERNEL)]


def tolerance(*rows):
    return 1e-6 if any("float32" in row for row in rows) else 1e-10


@pytest.mark.parametrize(
    "row",
    [
        pytest.param(row, marks=[pytest.mark.slow] * bool(i % 3))
        for i, row in enumerate(ROWS + FAILING)
    ],
)
def test_a_short_mask(row):
    fails = row in FAILING
    REPLAY.assert_matches_loop(function_of(row), FEW, fails=fails, tol=tolerance(row))


@pytest.mark.slow
@pytest.mark.parametrize("row", ANY_LENGTH + FAILING)
def test_a_mask_too_long_to_branch_on(row):
    fails = row in FAILING
    REPLAY.assert_matches_loop(function_of(row), MANY, fails=fails, tol=tolerance(row))


@pytest.mark.slow
@pytest.mark.parametrize("rows", GROUPS)
def test_in_a_kernel(engine, rows):
    engine.assert_matches_loop(together(rows), FEW, tol=tolerance(*rows))


@pytest.mark.slow
@pytest.mark.parametrize("row", FAILING)
def test_failures_in_a_kernel(engine, row):
    engine.assert_matches_loop(function_of(row), FEW, fails=True, tol=tolerance(row))
