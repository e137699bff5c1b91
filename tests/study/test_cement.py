"""Hald's cement data, against The R Journal's RJ-2018-060 (lmridge) and RJ-2017-048 (liureg).

Both centre the data, and then take σ̂² on n − p degrees of freedom.
"""

import numpy as np
import pytest

from jaxridge import Estimator, LeastSquares, datasets, solve_batch
from jaxridge.estimators.estimator import ridge

CENTRED = (datasets.cement() - datasets.cement().mean()).to_numpy()
X, Y = CENTRED[:, :4], CENTRED[None, :, 4]


def test_the_published_ridge_figures():
    def press(c):
        factors = ridge(c, 0.012)
        return ((c.residuals(factors) / (1 - 1 / c.n - c.leverages(factors))) ** 2).sum()

    rules = ["HKB", "Thisted", "DS", "KibriaGM", Estimator("PRESS", press, base=LeastSquares())]
    k = solve_batch(X / np.linalg.norm(X, axis=0), Y, rules).k[0]
    np.testing.assert_allclose(k[:4], [0.01162, 0.00581, 0.00291, 0.07733], atol=5e-6)
    hat = X @ np.linalg.solve(X.T @ X + 0.012 * np.diag(np.sum(X**2, axis=0)), X.T)
    assert k[4] == pytest.approx(np.sum(((Y - Y @ hat) / (12 / 13 - np.diag(hat))) ** 2), rel=1e-10)
    assert k[4] == pytest.approx(92.8977, abs=1e-4)  # exactly, it is 92.89764


def test_the_published_liu_figure():
    ols, liu = solve_batch(X, Y, ["OLS", "Liu"]).coef[0]
    d = ((X.T @ X + np.eye(4)) @ liu - X.T @ Y[0]) / ols  # Liu's definition, solved for d
    np.testing.assert_allclose(d, -1.47218, atol=5e-6)
