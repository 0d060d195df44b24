"""A function that is refused for writing to an uncopied object leaves it as it was."""

import array
import contextvars
import ctypes
import enum
import weakref

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse

from batchify import Batched, TraceError, batched

BATCH = Batched.from_arrays(np.arange(3.0))
KEPT_ALIVE = np.zeros(2)


def in_a_context_variable():
    variable = contextvars.ContextVar("total")
    variable.set(np.zeros(2))
    return variable


def on_an_enum():
    member = enum.Enum("Kind", "A").A
    member.total = np.zeros(2)
    return member


def on_an_exception():
    error = ValueError()
    error.total = np.zeros(2)
    return error


# How to make the object, and how to reach an array through it.
HOLDERS = {
    "sparse": (lambda: sparse.csr_array(np.eye(2)), lambda matrix: matrix.data),
    "result": (lambda: optimize.OptimizeResult(x=np.zeros(2)), lambda r: r.x),
    "polynomial": (lambda: np.polynomial.Polynomial([1.0, 2.0]), lambda p: p.coef),
    "series": (lambda: pd.Series([1.0, 2.0]), lambda series: series),
    "buffer": (lambda: array.array("d", [0, 0]), lambda buffer: buffer),
    "ctypes": ((ctypes.c_double * 2), lambda buffer: buffer),
    "weakref": (lambda: weakref.ref(KEPT_ALIVE), lambda reference: reference()),
    "context": (in_a_context_variable, lambda variable: variable.get()),
    "enum": (on_an_enum, lambda member: member.total),
    "exception": (on_an_exception, lambda error: error.total),
}


@pytest.mark.parametrize("is_captured", [False, True])
@pytest.mark.parametrize("name", HOLDERS)
def test_an_array_behind_an_uncopied_object_is_kept(name, is_captured):
    make, reach = HOLDERS[name]
    holder = make()
    alias, before = reach(holder), list(reach(holder))

    def count(x, given):
        reach(holder if is_captured else given)[0] += 1

    with pytest.raises(TraceError, match="pass that array as an argument of its own"):
        batched(count)(BATCH, None if is_captured else holder)
    assert reach(holder) is alias and list(alias) == before


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("form", ["csr", "lil", "dok"])
def test_a_new_entry_of_a_sparse_matrix_is_taken_out_again(form):
    def count(x, matrix):
        matrix[0, 1] += 1

    matrix = sparse.csr_array(np.eye(2)).asformat(form)
    with pytest.raises(TraceError, match=f"changes the {form}_array argument"):
        batched(count)(BATCH, matrix)
    assert matrix.nnz == 2 and matrix.toarray().tolist() == [[1, 0], [0, 1]]


def test_a_replaced_column_is_put_back():
    def count(x, frame):
        frame["n"] = frame["n"] + 1

    frame = pd.DataFrame({"n": [1.0, 2.0]})
    with pytest.raises(TraceError, match="changes the DataFrame argument"):
        batched(count)(BATCH, frame)
    assert frame["n"].tolist() == [1, 2]


def test_a_write_before_another_refusal_is_undone():
    def assemble(x, matrix):
        matrix.data[0] += 1
        matrix.data[1] += x

    matrix = sparse.csr_array(np.eye(2))
    with pytest.raises(TraceError, match=r"pass K\.data as an argument"):
        batched(assemble)(BATCH, matrix)
    assert matrix.data.tolist() == [1, 1]


def test_a_matrix_may_still_sort_itself():
    matrix = sparse.csr_array(([1.0, 2.0], [1, 0], [0, 2]), shape=(1, 2))

    def f(x, matrix):
        matrix.sort_indices()
        return x * matrix.data[0]

    assert batched(f, engine="replay")(BATCH, matrix).to_list() == [0, 2, 4]
