"""Small inputs that break other tools. Fits are Huber's M unless the test says otherwise."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jaxridge import Status, fit

RIGHT = (0.91972304, 2.02734826)


def assert_line(model, expected, atol=1e-8):
    assert_allclose([model.intercept, *model.coef], expected, rtol=0, atol=atol)


def test_a_line_with_an_outlier(line):
    model = fit(*line, "M")
    assert_line(model, RIGHT)
    assert model.scale == pytest.approx(0.30347890, abs=1e-8)
    assert model.tidy("rows").query("down_weighted").index.tolist() == [9]


@pytest.mark.parametrize("estimator", ["M", None])
@pytest.mark.parametrize("truth", [(1, 2), (4, 0), (0, 0)])
def test_exact_fit(line, estimator, truth):
    x, _ = line
    model = fit(x, truth[0] + truth[1] * x, estimator)
    assert model.status == Status.EXACT_FIT
    assert_line(model, truth, atol=1e-12)
    assert np.isfinite([model.k, model.q, model.scale, *model.tidy().std_error]).all()
    assert not model.tidy("rows").down_weighted.any()
    assert "nan" not in model.summary().lower()


@pytest.mark.parametrize("estimator", ["M", None])
def test_exact_but_for_one_row(line, estimator):
    x, _ = line
    with pytest.warns(UserWarning, match="9 of 10 rows lie exactly on the fit.* ignores 4"):
        model = fit(x, np.where(x == 5, 100, 1 + 2 * x), estimator)
    assert_line(model, (1, 2))
    assert model.tidy("rows").query("down_weighted").index.tolist() == [4]


def test_slow_convergence():
    assert_line(fit(range(1, 8), [11, 3, 12, 8, 13, 15, 9], "M"), (8.07742448, 0.57042925), 1e-7)


def test_units(line):
    x, y = line
    assert_line(fit(x, y * 1e6, "M"), np.multiply(RIGHT, 1e6), atol=1e-2)


def test_one_absurd_value(line):
    x, y = line
    absurd = np.where(y == 40, 1e12, y)
    model = fit(x, absurd, "M")
    assert model.status == Status.OK
    assert_line(model, RIGHT)


@pytest.mark.parametrize("estimator", ["MTPM1", None])
def test_one_absurd_value_leaves_the_shrinkage_alone(tobacco, estimator):
    X, y = tobacco
    wild, absurd = (fit(X, y.mask(y.index == 3, value), estimator) for value in (3000, 1e15))
    assert absurd.k == pytest.approx(wild.k, rel=1e-6)
    assert_allclose(absurd.coef, wild.coef, rtol=1e-6)


@pytest.mark.parametrize(("estimator", "dummies"), [(None, 3), ("MTPM1", 4)])
@pytest.mark.filterwarnings("ignore:the columns .* are linearly dependent")
def test_balanced_categories_in_every_order(tobacco, estimator, dummies):
    X, y = np.tile(np.eye(4), (5, 1))[:, :dummies], tobacco[1][:20]
    first, *others = (
        fit(X[:, order], y, estimator).fitted for order in itertools.permutations(range(dummies))
    )
    for other in others:
        assert_allclose(other, first, rtol=1e-7)


def test_mostly_zeros(line):
    with pytest.warns(UserWarning, match="8 of 10 rows lie exactly on the fit"):
        model = fit(line[0], [0, 0, 3, 0, 0, 0, 7, 0, 0, 0], "M")
    assert_line(model, (0, 0))


def test_thirteen_levels_some_rare():
    level = np.repeat(np.arange(13), [10, 10, 8, 8, 6, 5, 4, 3, 2, 1, 1, 1, 1])
    y = 3 * level + np.random.default_rng(0).normal(size=len(level))
    model = fit(pd.Series(level, dtype="category", name="level"), y)
    assert model.status == Status.OK
    assert np.abs(model.fitted - 3 * level).max() < 3


def test_repeated_column(line):
    x, y = line
    with pytest.warns(UserWarning, match="columns a, b are linearly dependent"):
        model = fit({"a": x, "b": x}, y, "M")
    assert_line(model, (RIGHT[0], 1.01367413, 1.01367413))
    assert model.tidy().vif.iloc[1:].tolist() == [np.inf, np.inf]


def test_constant_column(line):
    x, y = line
    with pytest.warns(UserWarning, match="constant columns get the slope 0: c"):
        assert_line(fit({"c": np.full(10, 0.1), "x": x}, y, "M"), (RIGHT[0], 0, RIGHT[1]))


def test_missing_value(line):
    frame = pd.DataFrame(dict(zip("xy", line, strict=True)))
    frame.loc[2, "y"] = np.nan
    with pytest.raises(ValueError, match="row 2, column 'y' is missing"):
        fit(frame.x, frame.y, "M")
    model = fit("y ~ x", data=frame, estimator="M", missing="drop")
    assert_line(model, (0.84390726, 2.03771892))
    assert model.dropped.tolist() == [2]
    assert "missing value: 2" in model.summary()


def test_frequency_weights(line):
    model = fit(*line, "M", frequency_weights=[3] + [1] * 9)
    assert_line(model, (1.01039059, 2.01181177))
    assert model.tidy("rows").query("down_weighted").index.tolist() == [9]


def test_float32(line):
    x = line[0].astype(np.float32)
    assert_line(fit(2000 + x, 1 + 2 * x, "M"), (-3999, 2), atol=1e-9)


@pytest.mark.parametrize("far", [100, 1e12])
def test_leverage(line, far):
    x, y = np.append(line[0][:9], far), np.append(line[1][:9], 21)
    model = fit(x, y)
    assert model.coef.item() == pytest.approx(2, abs=0.03)
    assert model.tidy("rows").query("down_weighted and high_leverage").index.tolist() == [9]
    if far == 100:
        assert fit(x, y, "M").coef.item() == pytest.approx(0.119, abs=5e-4)


def test_a_row_of_absurd_codes_does_not_make_the_columns_look_dependent(tobacco):
    X, y = tobacco
    coded, wild = (fit(X.mask(X.x1 == 5.5, value * X**0, axis=0), y) for value in (1e15, 1e13))
    assert coded.weights[0] == 0
    assert_allclose(coded.coef, wild.coef, rtol=1e-5)


def test_an_absurd_row_that_steers_the_fit_is_named(line):
    with pytest.warns(UserWarning, match="row 9, column 'x1' is so far"):
        fit(np.append(line[0][:9], 999999), line[1], "M")


def test_copies_of_one_row_are_no_exact_fit(line):
    x, y = (values[:4] for values in line)
    with pytest.raises(ValueError, match="repeated rows"):
        fit(x, y, "M", frequency_weights=[7, 1, 1, 1])
