"""Hald's cement data, against The R Journal's RJ-2018-060 (lmridge) and RJ-2017-048 (liureg).

Both centre the data, and then take σ̂² on n − p degrees of freedom, as a fit with no intercept does.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxridge import Estimator, LeastSquares, Penalised, compare, datasets, fit, to_latex
from jaxridge.estimators.estimator import ridge
from jaxridge.estimators.families import ozkale_kaciranlar

CEMENT = datasets.cement()
CENTRED = CEMENT - CEMENT.mean()
X, Y = np.column_stack([np.ones(13), CEMENT.drop(columns="y")]), CEMENT.y.to_numpy()
RIDGE = Estimator("ridge", k=0.012, base=LeastSquares())
LIU = Estimator("Liu_0.5", k=1.0, family=ozkale_kaciranlar(0.5), base=LeastSquares())


def test_the_published_ridge_figures():
    def press(c):
        factors = ridge(c, 0.012)
        return ((c.residuals(factors) / (1 - 1 / c.n - c.leverages(factors))) ** 2).sum()

    rules = ["HKB", "Thisted", "DS", "KibriaGM", Estimator("PRESS", press, base=LeastSquares())]
    k = [fit(CENTRED, "y", rule, intercept=False, scaling="unit").k for rule in rules]
    assert_allclose(k[:4], [0.01162, 0.00581, 0.00291, 0.07733], atol=5e-6)
    Z, y = CENTRED.drop(columns="y").to_numpy(), CENTRED.y.to_numpy()
    hat = Z @ np.linalg.solve(Z.T @ Z + 0.012 * np.diag(np.sum(Z**2, axis=0)), Z.T)
    assert k[4] == pytest.approx(np.sum(((y - y @ hat) / (12 / 13 - np.diag(hat))) ** 2), rel=1e-10)
    assert k[4] == pytest.approx(92.8977, abs=1e-4)  # exactly, it is 92.89764
    model = fit(CEMENT, "y", RIDGE, scaling="unit")
    assert_allclose([model.intercept, model.coef["x1"]], [83.1906, 1.3046], atol=5e-5)
    dof = 12 - np.trace(hat)
    assert model.tidy("fit").residual_scale[0] ** 2 == pytest.approx(sum(model.residuals**2) / dof)


def test_the_published_liu_figures():
    model = fit(CENTRED, "y", "Liu", intercept=False, scaling="none")
    assert model.tidy("fit").d[0] == pytest.approx(-1.47218, abs=5e-6)
    assert "k = 1, q = 1, d = -1.472" in model.summary()
    estimates = fit(CEMENT, "y", LIU, scaling="none").tidy().estimate
    assert_allclose(estimates, [68.71146, 1.48229, 0.44603, 0.03304, -0.20719], atol=5e-6)


def test_kibria_and_lukmans_plug_in_mse():
    model = fit(X, Y, "OLS", intercept=False, scaling="none")
    assert model.mse == pytest.approx(4912.09, abs=5e-3) and "d" not in model.tidy("fit")


def test_the_table_that_ends_a_paper():
    table = compare(CEMENT, "y", ["OLS", RIDGE, LIU], scaling="unit", std_errors=True)
    penalty, variance = np.diag(13 * X.var(axis=0)), np.linalg.lstsq(X, Y)[1] / 8

    def errors(k, d=0):
        gram = X.T @ X
        shrinking = np.linalg.solve(gram + k * penalty, gram + k * d * penalty)
        return np.sqrt(variance * np.diag(shrinking @ np.linalg.inv(gram) @ shrinking.T))

    found = table.filter(like="(se)").loc[["OLS", "ridge", "Liu_0.5"]]
    assert_allclose(found, [errors(0), errors(0.012), errors(1, 0.5)], rtol=1e-7)
    assert table.d.dropna().to_dict() == {"Liu_0.5": 0.5}
    text = to_latex(table, transpose=True, caption="Hald & co.")
    assert r"Hald \& co." in text and "ignore the bias" in text and r"Liu\_0.5" in text
    assert rf"x1 (se) & {table['x1 (se)'].iloc[0]:#.4g} &" in text

    z_scored = fit(CEMENT, "y", Estimator("ridge", k=12 * 0.012, base=LeastSquares()))
    assert_allclose(z_scored.tidy("shrunken").std_error, errors(0.012), rtol=1e-7)
    inside = fit(CEMENT, "y", Estimator("e", base=Penalised(0.012, c=1e9)), scaling="unit")
    ratios = inside.tidy("shrunken").std_error / errors(0.012)  # it has its own variance
    assert_allclose(ratios, ratios.iloc[0], rtol=1e-6)


def test_dependent_columns_are_shrunk_as_they_are_scaled():
    wider = np.column_stack([X[:, 1:], 10 * X[:, 1] + X[:, 2]])
    with pytest.warns(UserWarning, match="linearly dependent"):
        model = fit(wider, Y, Estimator("e", k=30.0, base=LeastSquares()), scaling="none")
    Z = wider - wider.mean(axis=0)
    assert_allclose(model.coef, np.linalg.solve(Z.T @ Z + 30 * np.eye(5), Z.T @ Y))


def test_rows_that_hardly_count_hardly_change_the_error():
    weights = np.where(np.arange(13) < 4, 1e-9, 1)
    errors = [
        compare(X[:, 1:], Y + shift * (weights < 1), "OLS", frequency_weights=weights, folds=13)
        for shift in (0, 100)
    ]
    alone = compare(X[4:, 1:], Y[4:], "OLS", folds=9)
    assert_allclose([table.cv_error for table in errors], [alone.cv_error] * 2, rtol=1e-5)
