"""One short way through each of the three jobs. CI also runs these on other versions."""

import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from examples import R_FITS, r_case
from numpy.testing import assert_allclose

import jaxridge as jr


def test_fitting_a_file_with_a_formula(tmp_path):
    frame = jr.datasets.stackloss().assign(shift=list("abc") * 7)
    model = jr.fit("stack_loss ~ . - shift", data=frame, estimator="M")
    assert_allclose(model.tidy().estimate, R_FITS["stackloss"]["huber"]["coef"], atol=1e-6)
    frame.to_csv(file := tmp_path / "plant.csv", index=False, sep=";")
    command = [sys.executable, "-m", "jaxridge", "fit", file, "--response"]
    assert b"shift[T.b]" in subprocess.check_output([*command, "stack_loss"])
    assert b"requires an argument" in subprocess.run(command, capture_output=True).stderr


def test_a_saved_study(tmp_path):
    design = jr.Design(n=20, p=4, rho=0.9, sigma=[1, 2], redraw=True, replications=100)
    study = jr.sweep(design, ["OLS", jr.Estimator("mine", lambda c: c.variance)], out=tmp_path)
    X, Y, beta = jr.simulate(design.cells[0])
    errors = np.linalg.solve(X.mT @ X, X.mT @ Y[..., None])[..., 0] - beta
    assert study.table.mse[0] == pytest.approx(np.mean(np.sum(errors**2, axis=1)))
    pd.testing.assert_frame_equal(jr.load_study(tmp_path).table, study.table)
    assert len(study.plot_mse("sigma").lines) >= 2


def test_a_gradient(x64):
    X, y = r_case("stackloss")
    gradient = jax.grad(lambda y: jr.m_estimate(X, y).coef[1])(y)
    assert_allclose(gradient @ X, [0, 1, 0, 0], atol=1e-8)  # the fit follows any plane exactly
