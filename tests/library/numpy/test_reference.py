import re

import numpy as np

from tests.library.masks.table import ANY_LENGTH as MASKS
from tests.library.numpy import reference
from tests.library.numpy.table import TABLES
from tests.library.numpy.test_edge_values import UFUNCS
from tests.library.numpy.test_errors import MISTAKES

ADDED_SINCE_NUMPY_2_0 = {
    "cumulative_prod",
    "cumulative_sum",
    "matvec",
    "unstack",
    "vecmat",
}


def words(text):
    return re.findall(r"\w+", text)


def test_the_page_of_functions_is_current():
    absent = {name for name in ADDED_SINCE_NUMPY_2_0 if not hasattr(np, name)}
    page, fresh = (
        [word for word in words(text) if word not in absent]
        for text in (reference.PAGE.read_text(), reference.render())
    )
    assert page == fresh, "run python -m tests.library.numpy.reference"


def test_every_numpy_function_has_a_row():
    rows = [row for table in [*TABLES.values(), MISTAKES, MASKS] for row in table]
    tested = {*words(" ".join(rows)), *(ufunc.__name__ for ufunc in UFUNCS)}
    untested = [
        name
        for name in reference.supported_names()
        if name.startswith("numpy.")
        and not name.startswith("numpy.linalg.")  # These have tests of their own.
        and name.rpartition(".")[2] not in tested
    ]
    assert not untested
