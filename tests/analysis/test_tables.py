"""Every kind of table gives the same fit, and `predict` uses what the fit learned."""

import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from jaxridge import compare, datasets, fit
from jaxridge.analysis.observations import observe

TOBACCO = datasets.tobacco()
X, Y = TOBACCO.drop(columns="y"), TOBACCO.y
MIXED = pd.DataFrame(
    {
        "x1": X.x1,
        "site": ["south", "north"] * 15,
        "size": pd.Categorical(["small", "small", "large"] * 10, ["small", "large"]),
        "wet": X.x2 > X.x2.median(),
        "y": Y,
    }
)


def test_every_storage_gives_the_same_fit_and_is_matched_by_name(storages):
    expected = fit(MIXED, "y", "M")
    for store in storages:
        model = fit(store(MIXED), "y", "M")
        assert_allclose(model.fitted, expected.fitted)
        assert_allclose(model.predict(MIXED), expected.fitted)
        assert_allclose(expected.predict(store(MIXED.iloc[:, ::-1])), expected.fitted)


def test_a_declared_order_of_levels_is_kept():
    enum = pl.from_pandas(MIXED).with_columns(pl.col("size").cast(pl.Enum(["small", "large"])))
    for table in (MIXED, enum, pa.table(MIXED)):
        assert "size[T.large]" in observe(table, "y").encoder.names


FORMS = {
    "polars": (pl.from_pandas(X), pl.from_pandas(Y)),
    "polars beside a labelled y": (pl.from_pandas(X), Y.set_axis(Y.index + 5)),
    "arrow": (pa.table(X), pa.array(Y)),
    "arrow with pandas' row labels": (pa.table(X.set_axis(X.index**2)), Y),
    "a dict of arrow and polars": ({**dict(X), "x1": pa.array(X.x1), "x2": pl.Series(X.x2)}, Y),
    "decimals": (pa.table(X.map(lambda v: Decimal(str(v)))), Y.map(lambda v: Decimal(str(v)))),
    "records": (X.to_dict("records"), Y),
    "a structured array": (X.to_records(index=False), Y),
    "a sparse matrix": (sparse.csr_array(X.to_numpy()), Y),
    "sparse columns": (X.astype("Sparse[float]"), Y),
}


@pytest.mark.parametrize("form", FORMS)
def test_other_forms_of_x_and_y(form):
    model, expected = fit(*FORMS[form], "M"), fit(X, Y, "M")
    pd.testing.assert_series_equal(model.coef, expected.coef, rtol=1e-9)
    assert_allclose(model.predict(FORMS[form][0]), expected.fitted)


def test_a_sparse_matrix_over_the_limit_is_not_written_out():
    with pytest.raises(ValueError, match="limit of 200,000,000 cells"):
        fit(sparse.eye_array(100_000), np.zeros(100_000))


@pytest.mark.parametrize("stored_as", [int, float, str, "category", "Int8"])
@pytest.mark.parametrize("formula", ["y ~ a + dose", None])
def test_numbered_categories_stay_categories(formula, stored_as):
    dose = pd.Series([1, 2, 10, 20] * 8)[:30]
    effect = dose.map({1: 0, 2: 5, 10: 7, 20: 9})
    frame = pd.DataFrame({"a": X.x1, "dose": dose.astype("category"), "y": effect + X.x1})
    model = fit(formula, data=frame, estimator="OLS") if formula else fit(frame, "y", "OLS")
    new = {"a": 0, "dose": dose[:4].astype(stored_as)}
    assert_allclose(model.predict(new), [0, 5, 7, 9], atol=1e-9)


@pytest.mark.parametrize("table", [TOBACCO, MIXED], ids=["numbers", "categories"])
def test_after_dropping_rows_predict_gives_nan_for_the_incomplete_ones(table, storages):
    table = table.assign(x1=table.x1.mask(table.index == 2), y=Y.mask(Y.index == 7))
    model = fit(table, "y", "M", missing="drop")
    for store in storages:
        predicted = model.predict(store(table))
        assert np.flatnonzero(predicted.isna()).tolist() == [2]
        assert_allclose(predicted.drop([2, 7]), model.fitted)


def test_a_level_that_only_dropped_rows_had_predicts_nan_but_a_new_one_is_refused():
    extra = MIXED[:1].assign(site="west", y=np.nan).set_axis([30])
    model = fit(pd.concat([MIXED, extra]), "y", "M", missing="drop")
    assert model.predict(extra).isna().all()
    with pytest.raises(ValueError, match="row 30, column 'site' has 'east'"):
        model.predict(extra.assign(site="east"))


def test_levels_that_are_mostly_numbers_can_be_declared():
    cars = {"cylinders": ["3", "4", "5", "6", "8", "rotary"] * 5, "y": Y}
    with pytest.raises(ValueError, match=r"correct it.*C\(cylinders\)"):
        observe(cars, "y")
    assert observe("y ~ C(cylinders)", data=cars).X.shape == (30, 5)


def test_a_nested_column_matters_only_if_it_is_used():
    table = pl.from_pandas(TOBACCO).with_columns(tags=pl.Series(np.eye(30)))
    assert observe("y ~ . - tags", data=table).X.shape == (30, 4)
    with pytest.raises(ValueError, match="'tags' holds lists"):
        observe(table, "y")


def test_a_factor_with_one_level_is_left_out():
    with pytest.warns(UserWarning, match="is constant, and is left out: site"):
        assert fit(X.assign(site="north"), Y, "M").coef.index.equals(X.columns)


def test_a_small_table_may_have_nearly_as_many_levels_as_rows():
    assert observe({"g": [*"aabbc"], "y": Y[:5]}, "y").X.shape == (5, 2)


def test_arrays_and_numeric_frames_need_no_table_library():
    code = (
        "import sys, numpy as np, pandas as pd\n"
        "from jaxridge.analysis.observations import observe\n"
        "before = set(sys.modules)\n"
        "observe(np.eye(3), [1, 2, 3]), observe(pd.DataFrame({'x': [1, 2], 'y': [3, 5]}), 'y')\n"
        "assert not {'formulaic', 'narwhals', 'polars'} & set(sys.modules)\n"
        "assert 'pyarrow' not in set(sys.modules) - before"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


HIGH = Y.quantile(0.75) < Y
TIED = {
    "binary": HIGH * 1.0,
    "binary with jitter": HIGH + 1e-9 * np.sin(Y),
    "mostly zeros": HIGH * (Y - Y.quantile(0.75)),
    "rounded": (Y / 400).round(),
}


@pytest.mark.parametrize("kind", TIED)
def test_compare_does_not_take_ties_for_accuracy(kind):
    y, design = TIED[kind], np.insert(X.to_numpy(), 0, 1, axis=1)
    hat = design @ np.linalg.pinv(design)
    left_out = (y - hat @ y) / (1 - hat.diagonal())
    table = compare(X, y, ["OLS", "M"], folds=30)
    assert table.cv_error["OLS"] == pytest.approx(np.sqrt((left_out**2).mean()), rel=0.1)
    assert table.cv_error["M"] > table.cv_error["OLS"] / 2
