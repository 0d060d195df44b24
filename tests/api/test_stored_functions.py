"""Wrapped functions that earlier releases pickled, named after the commit."""

import pickle
from pathlib import Path

import pytest

import batchify

# Each file holds batched(partial(scan, divmod, 1000.0), engine="replay") and
# vmap(partial(while_loop, np.signbit, np.negative)).
OPEN_AND_CALL = """
import pickle, sys
import numpy as np
divide, absolute = pickle.loads(open(sys.argv[1], "rb").read())
from batchify import Batched
last, _ = divide(Batched.from_arrays(np.array([[3.0, 7], [-2, 5]])))
print(last.arrays.tolist(), absolute(np.array([3.0, -2])).tolist())
"""


@pytest.mark.parametrize("commit", ["d3d2c99", "ec9ecb5"])
def test_functions_that_use_loops_still_open(run_python, commit):
    stored = Path(__file__).with_name(f"functions_{commit}.pickle")
    printed = run_python("-c", OPEN_AND_CALL, stored)
    assert printed.strip() == "[47.0, -100.0] [3.0, 2.0]"


def test_loops_are_stored_under_their_public_names():
    assert b"._" not in pickle.dumps((batchify.scan, batchify.while_loop))
