"""Competitors in NumPy and scikit-learn."""

import dataclasses
import os
import threading

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from jaxridge import External, compare, simulate, sweep

X = np.random.default_rng(0).normal(3, 2, (20, 4))
Y = X @ [1, 2, 3, 4] + 5 + np.random.default_rng(1).normal(size=20)


def least_squares(X, y):
    return np.linalg.lstsq(X, y)[0]


def test_a_competitor_meets_the_same_draws_and_its_failures_are_counted(design):
    def fussy(X, y):
        if y[0] > 3:
            raise RuntimeError("too large")
        return np.linalg.lstsq(X, y)[0]

    one = dataclasses.replace(design, rho=0.5, sigma=3, outliers=0.2)
    rivals = [External("fussy", fussy), "OLS", External("lstsq", least_squares)]
    with pytest.warns(UserWarning, match="fits of 'fussy' failed.*RuntimeError: too large"):
        study = sweep(one, rivals)
    assert study.table.failures.tolist() == [np.sum(simulate(one.cell()).y[:, 0] > 3), 0, 0]
    assert study.table.mse[2] == pytest.approx(study.table.mse[1], rel=1e-10)
    assert study.differences("OLS").mcse[2] < 1e-6


def test_a_regressor_gives_its_coefficients_if_it_is_linear():
    pipeline = External("scaled", make_pipeline(StandardScaler(), LinearRegression()))
    expected = least_squares(np.column_stack([np.ones(20), X]), Y)
    np.testing.assert_allclose(pipeline.fit_each([(X, Y)], True).coef[0], expected, rtol=1e-9)
    coef, trouble = External("tree", DecisionTreeRegressor()).fit_each([(X, Y)], True)
    assert np.isnan(coef).all() and "not linear" in trouble
    with pytest.raises(TypeError, match="such as Lasso"):
        External("class", Ridge)


def test_compare_takes_competitors():
    rivals = ["OLS", External("numpy", least_squares), External("sklearn", LinearRegression())]
    with pytest.warns(UserWarning, match="'broken' failed with ZeroDivisionError") as warned:
        table = compare(X, Y, [*rivals, External("broken", lambda X, y: 1 / 0)], folds=4)
    figures = table.drop(columns=["gap_se", "plug_in_mse", "k", "q"])
    for name in ("numpy", "sklearn"):
        np.testing.assert_allclose(figures.loc[name], figures.loc["OLS"], rtol=1e-8)
    assert table.failed_folds["broken"] == 4 and warned[0].filename == __file__


def test_the_work_goes_to_other_processes_unless_it_cannot_travel():
    def process(function):
        return External("pid", function).fit_each([(X, Y)], False).coef[0, 1]

    lock = threading.Lock()
    assert process(lambda X, y: np.full(4, os.getpid() + lock.locked())) == os.getpid()
    assert process(lambda X, y: np.full(4, os.getpid())) != os.getpid() or os.cpu_count() == 1


def test_a_fingerprint_follows_the_code_and_what_it_refers_to():
    def ridge(penalty):
        return External("r", lambda X, y: np.linalg.solve(X.T @ X + penalty, X.T @ y)).fingerprint()

    assert ridge(np.eye(4)) == ridge(np.eye(4)) != ridge(2 * np.eye(4))
    regressors = Ridge(1.0), Ridge(1.0).fit(X, Y), Ridge(2.0)
    unfitted, fitted, other = (External("r", each).fingerprint() for each in regressors)
    assert unfitted == fitted != other
    assert len({External("f", f).fingerprint() for f in (lambda X, y: y, lambda X, y: -y)}) == 2
