"""Tables as batches. Each refusal names the column, and its advice is tried here."""

import copy
import pickle
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from batchify import Batched, batched, grad, scan, vmap
from tests.support import assert_same

X = np.array([1.5, -2.0, 4.0])
SQUARES = np.arange(27.0).reshape(3, 3, 3)
DATES = pd.to_datetime(["2024-01-01", "2024-01-02", "2024-01-04"])
RECORDS = np.rec.fromarrays([X, np.arange(3)], names="r,n")


def replayed(f, **options):
    return batched(f, engine="replay", **options)


def arrow(values, name):
    pa = pytest.importorskip("pyarrow")
    type = pa.list_(pa.float64()) if name == "list" else pa.type_for_alias(name)
    return pd.Series(values, dtype=pd.ArrowDtype(type))


def energy(row):
    return row.mass * row["speed"] ** 2 if row.moving else 0.0 * row.mass


def test_rows_of_a_frame_are_as_in_the_loop(engine):
    frame = pd.DataFrame({"mass": [1, 2, 3], "speed": X, "moving": X > 0}, [7, 5, 6])
    batch = Batched.from_arrays(frame)
    assert np.shares_memory(batch.speed.arrays, frame["speed"].to_numpy())
    assert batch[1] == {"mass": 2, "speed": -2.0, "moving": False}
    expected = [energy(row) for _, row in frame.iterrows()]
    assert engine.batched(energy)(batch.to(engine.device)).to_list() == expected
    assert [energy(row) for row in batch] == expected


def test_a_result_becomes_a_frame_again():
    frame = pd.DataFrame({"x": X, "values": [1, 2, 3]})
    f = replayed(lambda row: {**row, "y": row.x * row.values})
    f.check(batch := Batched.from_arrays(frame))
    pd.testing.assert_frame_equal(
        pd.DataFrame(f(batch).arrays), frame.assign(y=X * [1, 2, 3])
    )
    gradient = replayed(grad(lambda row: row.x**2))(batch)
    assert_same(gradient.x.arrays, 2 * X)


GOOD = {
    "float32": (lambda: pd.Series(X, dtype="f4"), X.astype("f4")),
    "Int64": (lambda: pd.Series([1, 2**62 + 1], dtype="Int64"), [1, 2**62 + 1]),
    "UInt8": (lambda: pd.Series([1, 2], dtype="UInt8"), np.uint8([1, 2])),
    "boolean": (lambda: pd.Series([True, False], dtype="boolean"), [True, False]),
    "Float32": (lambda: pd.Series([1, None], dtype="Float32"), np.float32([1, np.nan])),
    "category": (lambda: pd.Series([30, 10, 30], dtype="category"), [30, 10, 30]),
    "category, NaN": (lambda: pd.Series([0.5, None], dtype="category"), [0.5, np.nan]),
    "sparse": (lambda: pd.Series([0.0, np.nan], dtype="Sparse[float]"), [0.0, np.nan]),
    "objects": (lambda: pd.Series([1, 2.5, np.nan], dtype=object), [1, 2.5, np.nan]),
    "arrays": (lambda: pd.Series(list(SQUARES)), SQUARES),
    "lists": (lambda: pd.Series([[1, 2], [3, 4]]), [[1, 2], [3, 4]]),
    "arrow int": (lambda: arrow([1, 2], "int32"), np.int32([1, 2])),
    "arrow bool": (lambda: arrow([True, False], "bool"), [True, False]),
    "arrow null": (lambda: arrow([1.0, None], "double"), [1.0, np.nan]),
    "arrow lists": (lambda: arrow([[1.0], [2.0]], "list"), [[1.0], [2.0]]),
    "no rows": (lambda: pd.Series([], dtype="Int64"), np.zeros(0, np.int64)),
}


@pytest.mark.parametrize("name", GOOD)
def test_a_column_of_numbers_in_any_storage(name):
    make, expected = GOOD[name]
    for stacked in (
        Batched.from_arrays(make()).arrays,
        Batched.from_arrays(make().to_frame("c")).c.arrays,
    ):
        assert_same(stacked, np.asarray(expected), tol=0)


CODES, SECONDS = "x.factorize()[0]", '(x - x.min()) / np.timedelta64(1, "s")'
# A column, and the code that the message must offer for it.
BAD = {
    "text": (lambda: pd.Series(["a", None, "a"]), CODES),
    "string": (lambda: pd.Series(["a", None], dtype="string"), CODES),
    "mixed": (lambda: pd.Series([1, "a"]), CODES),
    "category": (lambda: pd.Series(["a", "b"], dtype="category"), "x.cat.codes"),
    "bins": (lambda: pd.Series(pd.cut(X, 2)), "x.cat.codes"),
    "dates": (lambda: pd.Series(DATES), SECONDS),
    "zoned": (lambda: pd.Series(DATES.tz_localize("UTC")), SECONDS),
    "durations": (lambda: pd.Series(DATES).diff(), 'x / np.timedelta64(1, "s")'),
    "periods": (lambda: pd.Series(DATES.to_period("D")), CODES),
    "days": (
        lambda: pd.Series([date(2024, 1, 1)]),
        "pd.to_datetime(x).astype('int64')",
    ),
    "decimals": (lambda: pd.Series([Decimal(1)]), "x.astype(float)"),
    "Int64": (lambda: pd.Series([1, None], dtype="Int64"), "x.astype(float)"),
    "boolean": (lambda: pd.Series([True, None], dtype="boolean"), "x.astype(float)"),
    "codes": (lambda: pd.Series([1, None], dtype="category"), "x.astype(float)"),
    "None": (lambda: pd.Series([1, None, pd.NA], dtype=object), "pd.to_numeric(x)"),
    "no rows": (lambda: pd.Series([], dtype=object), "x.astype(float)"),
    "arrow text": (lambda: arrow(["a", "b"], "string"), CODES),
    "arrow null": (lambda: arrow([1, None], "int64"), "x.astype(float)"),
    "arrow dates": (lambda: arrow(DATES, "timestamp[us]"), SECONDS),
    "arrow days": (lambda: arrow([date(2024, 1, 1)], "date32"), SECONDS),
}


@pytest.mark.parametrize("name", BAD)
def test_another_column_is_refused_by_name_with_a_fix_that_works(name):
    make, fix = BAD[name]
    x = make().rename("odd")
    frame = x.to_frame().assign(good=1.0)
    for table in (x, frame, {"inner": frame}):
        with pytest.raises(TypeError, match="'odd'") as caught:
            Batched.from_arrays(table)
        assert fix.partition(".astype('")[0] in str(caught.value)
    assert "table.drop(columns=['odd'])" in str(caught.value)
    mended = frame.assign(odd=eval(fix, {"x": x, "np": np, "pd": pd}))
    assert len(Batched.from_arrays(mended)) == len(frame)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([np.ones(2), np.ones(3)], r"shapes \(2,\) and \(3,\).*ragged=True"),
        ([np.ones(2), None], "missing values among arrays"),
        ([[[1], [2, 3]], [[1], [2]]], "not rectangular"),
        ([0.5, 2**53 + 1], "row 1: an integer that float64"),
        ([["a"], ["b"]], "row 0: dtype <U1"),
        ([{"a": 1}, {"a": 2}], "dict objects"),
        ([np.ma.ones(2), np.ma.ones(2)], "MaskedArray"),
    ],
)
def test_cells_that_do_not_stack(cells, message):
    with pytest.raises(TypeError, match=f"'c' has .*{message}"):
        Batched.from_arrays(pd.DataFrame({"c": pd.Series(cells, dtype=object)}))


def test_names_of_columns():
    numbered = Batched.from_arrays(pd.DataFrame(SQUARES[0]))
    assert replayed(lambda row: row[2])(numbered).to_list() == [2, 5, 8]
    levels = pd.DataFrame({("v", "min"): X, ("v", "max"): 2 * X})
    spread = replayed(lambda row: row["v", "max"] - row["v"]["min"])
    assert_same(spread(Batched.from_arrays(levels)).arrays, X)
    with pytest.raises(ValueError, match="more than one column is called 'a'"):
        Batched.from_arrays(pd.DataFrame(SQUARES[0], columns=["a", "b", "a"]))
    with pytest.raises(ValueError, match="no columns"):
        Batched.from_arrays(pd.DataFrame())
    with pytest.raises(AttributeError, match=r"no field 'y'\. Its fields are x\."):
        replayed(lambda row: row.y)(Batched.from_arrays(pd.DataFrame({"x": X})))


def test_into_never_writes_past_copy_on_write():
    series = pd.Series(X.copy())
    if series.to_numpy().flags.writeable:
        pytest.skip("this pandas has no copy on write")
    batch = Batched.from_arrays(series)
    with pytest.raises(ValueError, match=r"read-only.*out\.copy"):
        replayed(np.negative).into(batch, batch)
    assert_same(replayed(np.negative).into(batch.copy(), batch).arrays, -X)


def test_tables_in_a_struct_and_as_ragged_rows():
    frame = pd.DataFrame({"x": X})
    batch = Batched.from_arrays((frame, {"w": frame.x, "m": SQUARES}))
    assert batch[2][0].x == batch[2][1]["w"] == 4
    with pytest.raises(ValueError, match=r"\[1\]: batch shape \(2,\)"):
        Batched.from_arrays((frame, frame.x[:2]))
    groups = Batched.from_offsets(frame, [0, 2, 3])
    assert replayed(lambda rows: rows.x.sum())(groups).to_list() == [-0.5, 4]


def test_a_table_in_the_wrong_place_is_shown_the_right_one():
    frame, advice = pd.DataFrame({"mass": X, "moving": X > 0}), r"Batched\.from_arrays"
    for items in (frame, [row for _, row in frame.iterrows()]):
        with pytest.raises(TypeError, match=advice):
            Batched.from_list(items)
    with pytest.raises(ValueError, match=advice):
        vmap(energy)(frame)
    for more in ((), (Batched.from_arrays(X),)):
        with pytest.raises(ValueError, match=f"got a whole DataFrame.*{advice}"):
            replayed(lambda row, *more: energy(row))(frame, *more)


@pytest.fixture
def xr():
    return pytest.importorskip("xarray")


def test_xarray(xr):
    variables = {"m": (("s", "i", "j"), SQUARES), "w": ("s", X), "dt": 0.5, "id": "a"}
    dataset = xr.Dataset(variables, {"s": ["p", "q", "r"]})
    batch = Batched.from_arrays(dataset)
    assert np.shares_memory(batch.m.arrays, SQUARES) and batch[0].id == "a"
    result = replayed(lambda p: p.m[0, 1] * p["w"] * p.dt)(batch)
    assert_same(result.arrays, SQUARES[:, 0, 1] * X / 2)
    columns = Batched.from_arrays(dataset.m.transpose("j", ...), batch_ndim=2)
    assert_same(columns[2, 1], SQUARES[1, :, 2])
    with pytest.raises(TypeError, match=r"'t' has dates.*\n.*drop_vars\(\['t'\]\)"):
        Batched.from_arrays(dataset.assign(t=("s", DATES)))
    with pytest.raises(TypeError, match="'s' has text"):
        Batched.from_arrays(dataset.s)


def test_dimensions_are_never_paired_by_length_alone(xr):
    def dataset(*dims):
        other = dims, SQUARES[(0,) * (3 - len(dims))]
        return xr.Dataset({"b": other, "a": (("s", "i", "j"), SQUARES)})

    with pytest.raises(ValueError, match=r"'b' has \('i', 's'\).*\('s', \.\.\.\)\.$"):
        Batched.from_arrays(dataset("i", "s"))
    batch = Batched.from_arrays(dataset("i", "s").transpose("s", ...))
    assert_same(batch.b[1], SQUARES[0, :, 1])
    with pytest.raises(ValueError, match=r"lacks it.*drop_vars\(\['b'\]\)"):
        Batched.from_arrays(dataset("i"))
    with pytest.raises(ValueError, match=r"one order.*\('s', 'j', 'i', \.\.\.\)"):
        Batched.from_arrays(dataset("s", "j", "i"))


def test_a_chunked_dataset_is_lazy(xr):
    dask = pytest.importorskip("dask")
    dataset = xr.Dataset({"w": ("s", X), "dt": 0.5}).chunk(s=2)
    with dask.config.set(scheduler=pytest.fail):
        result = replayed(lambda p: p.w * p.dt)(Batched.from_arrays(dataset))
    assert_same(result.compute().arrays, X / 2)


def test_an_npz_file(tmp_path):
    np.savez(path := tmp_path / "a.npz", m=SQUARES, dt=0.5, note="first")
    with np.load(path) as file:
        batch = Batched.from_arrays(file)
    assert_same(batch[1], {"m": SQUARES[1], "dt": np.float64(0.5), "note": "first"})
    with pytest.raises(ValueError, match="closed"):
        Batched.from_arrays(file)
    np.savez(path, x=X, o=X.astype(object))
    with np.load(path) as file, pytest.raises(TypeError, match=r"'o' has pickled"):
        Batched.from_arrays(file)
    with np.load(path, allow_pickle=True) as file:
        assert_same(Batched.from_arrays(file).o.arrays, X)


def test_a_record_has_attributes_as_in_the_loop(engine):
    def grown(p):
        q = p.copy()
        q.r = p.r * p["n"]
        return q.r + p.r

    expected = [grown(p) for p in RECORDS]
    for batch in (engine.wrap(RECORDS), engine.pack(RECORDS)):
        assert_same(engine.batched(grown)(batch).to_list(), expected)


def test_a_record_keeps_its_attributes():
    nested = np.zeros(2, [("pose", [("x", "f8")])]).view(np.recarray)
    batch = Batched.from_arrays(nested)
    stored = pickle.dumps(batch)
    assert b"_structs" not in stored
    same = replayed(lambda p: p)
    same(Batched.from_arrays(np.zeros(2, nested.dtype.descr)))  # Traced for dicts.
    for item in (pickle.loads(stored)[0], copy.deepcopy(batch[0]), same(batch)[0]):
        assert item.pose.x == 0
    assert_same(vmap(lambda p: 2 * p.r)(RECORDS), 2 * X)


def test_a_record_goes_wherever_a_dict_does():
    batch = Batched.from_arrays(RECORDS.copy())
    plain = Batched.from_arrays({"r": X, "n": np.arange(3)})
    assert isinstance(batch[0], dict) and batch.to_list() == plain.to_list()
    assert len(Batched.concatenate([batch, plain])) == 6
    assert len(Batched.from_list([batch[0], plain[0], batch[1]])) == 3

    def f(p):
        def step(q, _):
            return {name: 2 * x for name, x in q.items()}, None

        return p if p["r"] < 0 else dict(scan(step, p, length=2)[0])

    replayed(f).into(batch, batch)
    assert batch.r.to_list() == [6, -2, 16]
