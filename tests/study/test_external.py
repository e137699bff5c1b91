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


def test_the_work_goes_to_other_processes_unless_it_cannot_travel(tmp_path):
    def processes(wrap):
        def note(X, y):
            with file.open("a") as lines:
                print(os.getpid(), file=lines)
            return np.zeros(4)

        (file := tmp_path / "processes").write_text("")
        External("note", wrap(note)).fit_each([(X, Y)], False)
        return set(map(int, file.read_text().split()))

    lock = threading.Lock()
    assert processes(lambda f: lambda X, y: f(X, y) + lock.locked()) == {os.getpid()}
    assert processes(lambda f: f) != {os.getpid()} or os.cpu_count() == 1


def test_workers_do_not_go_by_what_they_remember(monkeypatch):
    external = External("e", lambda X, y: np.full(4, float(os.environ.get("SLOPE", 0))))
    for slope in (1, 2):
        monkeypatch.setenv("SLOPE", str(slope))
        assert (external.fit_each([(X, Y)] * 5, False).coef[:, 1:] == slope).all()


def test_a_regressor_is_known_by_its_settings():
    regressors = Ridge(1.0), Ridge(1.0).fit(X, Y), Ridge(2.0)
    pipelines = (make_pipeline(StandardScaler(), each) for each in regressors)
    unfitted, fitted, other = (External("r", each).fingerprint(20, 4) for each in pipelines)
    assert unfitted == fitted != other


def test_each_cell_has_its_own_settings(design):
    def ridge(X, y, k):
        return np.linalg.solve(X.T @ X + k * np.eye(4), X.T @ y)

    two = dataclasses.replace(design, rho=0.5, outliers=0)
    study = sweep(two, lambda cell: External("e", lambda X, y: ridge(X, y, cell.sigma**2)))
    for cell, mse in zip(study.cells, study.table.mse, strict=True):
        X, y, beta = simulate(cell)
        assert mse == pytest.approx(np.sum((ridge(X[0], y.T, cell.sigma**2).T - beta) ** 2) / 400)
