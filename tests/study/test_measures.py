"""Measures, against the same replications worked through NumPy and statsmodels."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.regression.linear_model import OLS

from jaxridge import Measure, simulate, solve_batch, sweep
from jaxridge.study.measuring import summaries

NAMES = ["OLS", "RME", "TRME1"]


def worst(r):
    return jnp.max(jnp.abs(r.coef - r.beta))


def fit_over_noise(r):
    return jnp.mean((r.y - r.X @ r.coef) ** 2) / r.cell.sigma**2


@pytest.fixture(scope="module")
def measured(design):
    one = dataclasses.replace(design, rho=0.5, sigma=3, outliers=0, beta=[2, 0, 0, 1])
    built_in = ["mae", "median_se", "k", "median_k", "fallback", "test_error"]
    return sweep(one, NAMES, measures=[*built_in, worst, fit_over_noise], keep=True)


def test_each_measure_follows_from_the_replications(measured):
    X, y, beta = simulate(measured.cells[0])
    fits = solve_batch(X[0], y, NAMES)
    error = fits.coef - beta[:, None]
    values = {
        "mae": np.abs(error).sum(axis=2),
        "worst": np.abs(error).max(axis=2),
        "fit_over_noise": np.mean((y[:, None] - fits.coef @ X[0].T) ** 2, axis=2) / 9,
        "k": fits.k,
        "fallback": np.isclose(fits.k, fits.k[:, [1]], rtol=1e-9) * [0.0, 0, 1],
    }
    table, records = measured.table, measured.records()
    assert 0 < table.fallback[2] < 1
    assert records.replication[:4].tolist() == [0, 0, 0, 1] and list(records.estimator[:3]) == NAMES
    for name, each in values.items():
        np.testing.assert_allclose(records[name], each.ravel(), rtol=1e-6, err_msg=name)
        np.testing.assert_allclose(table[name], each.mean(axis=0), rtol=1e-7)
        np.testing.assert_allclose(table[f"{name}_mcse"], each.std(axis=0, ddof=1) / 20, rtol=1e-7)
        gap = (each - each[:, [1]]).std(axis=0, ddof=1) / 20
        np.testing.assert_allclose(measured.differences("RME", name).mcse, gap, rtol=1e-6)
    np.testing.assert_allclose(table.median_se, np.median(np.sum(error**2, axis=2), 0), rtol=1e-7)
    np.testing.assert_allclose(table.median_k, np.median(fits.k, axis=0), rtol=1e-7)


def test_intervals_and_tests_agree_with_statsmodels(design):
    levels = {"rho": 0.5, "sigma": 3, "outliers": 0, "beta": [2, 0, 0, 1]}
    one = dataclasses.replace(design, **levels, intercept=5, scaling="unit")
    study = sweep(one, ["OLS", "oracle", "zero"], measures=["coverage", "size", "power"])
    X, Y, (beta, *_) = simulate(one.cell())
    fits = [OLS(y, np.column_stack([np.ones(20), X[0]])).fit() for y in Y]
    low, high = np.array([fit.conf_int()[1:] for fit in fits]).transpose(2, 0, 1)
    found = np.array([fit.pvalues[1:] < 0.05 for fit in fits])
    expected = np.mean((low < beta) & (beta < high)), found[:, 1:3].mean(), found[:, ::3].mean()
    ols, oracle, zero = study.table[["coverage", "size", "power"]].to_numpy()
    np.testing.assert_allclose(ols, expected, rtol=1e-12)
    assert oracle[1] < ols[1] and np.isnan(zero).all()


def test_the_error_on_new_rows_has_its_closed_form(design):
    clean = dataclasses.replace(design, rho=0.5, sigma=3, outliers=0, redraw=True, intercept=5)
    (row,) = sweep(clean, "OLS", measures="test_error").table.itertuples()
    assert abs(row.test_error - 9 * (1 + 1 / 20) * 18 / 14) < 4 * row.test_error_mcse


@given(st.integers(0, 2**32 - 1), st.integers(1, 60_000), st.integers(1, 9))
def test_streamed_figures_keep_their_stated_accuracy(seed, count, parts):
    rng = np.random.default_rng(seed)
    values = np.array([rng.standard_cauchy(count) ** 2, rng.normal(-1e6, 1, count)])
    mean, median = summaries.Mean(), summaries.Median()
    for part in np.array_split(values, min(parts, count), axis=1):
        mean.add(part)
        median.add(part)
    accuracy = 5e-4 if count > summaries.EXACT_MEDIAN else 1e-14
    np.testing.assert_allclose(median.figure().value, np.median(values, axis=1), rtol=accuracy)
    np.testing.assert_allclose(mean.figure().value, values.mean(axis=1), rtol=1e-12)
    if count > 1:
        errors = values.std(axis=1, ddof=1) / count**0.5
        np.testing.assert_allclose(mean.figure().mcse, errors, rtol=1e-7)


def test_a_medians_error_is_right_and_its_memory_bounded():
    rng, median = np.random.default_rng(0), summaries.Median()
    for _ in range(100):
        median.add(rng.exponential(size=(1, 10_000)))
    assert median.figure().mcse[0] == pytest.approx(1e-3, rel=0.2)  # 1 / (2 f √n), with f = 1/2
    assert len(median.counted[0][0]) < 20_000


@pytest.mark.parametrize(
    ("measure", "message"),
    [
        ("covrage", "did you mean 'coverage'"),
        (lambda r: r.coef, "must give one number"),
        (lambda r: r.coeff[0], "has no 'coeff'; did you mean 'coef'"),
        (lambda r: float(r.k), "'<lambda>' failed with"),
        (Measure("variance", worst), "two columns would be called 'variance'"),
        ({"rho": worst}, "two columns would be called 'rho'"),
    ],
)
def test_a_faulty_measure_is_refused_before_any_work(design, tmp_path, measure, message):
    with pytest.raises(ValueError, match=message):
        sweep(design, "OLS", measures=measure, out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_records_must_be_asked_for(study):
    with pytest.raises(ValueError, match="keep=True"):
        study.records()


def test_rmse_d_and_efficiency(design, tmp_path):
    one = dataclasses.replace(design, rho=0.99, sigma=3, outliers=0)
    study = sweep(one, ["OLS", "MRT"], measures=["rmse", "d"], keep=True, out=tmp_path)
    table, losses = study.table, study.records().mse.to_numpy().reshape(-1, 2)
    np.testing.assert_allclose(table.rmse**2, table.mse)
    np.testing.assert_allclose(table.rmse_mcse, table.mcse / (2 * table.rmse))
    np.testing.assert_array_equal(table.d, [np.nan, 0.5])

    (relative,) = study.tables(relative_to="OLS")
    np.testing.assert_allclose(relative.frame.iloc[0], table.mse[0] / table.mse)
    others = losses.sum(axis=0) - losses
    jackknife = np.std(others[:, 0] / others[:, 1]) * 399**0.5
    np.testing.assert_allclose(relative.mcse[0], [0, jackknife], rtol=0.03, atol=1e-9)
    assert relative.best.tolist() == [[False, True]] and "relative to OLS" in relative.to_latex()
    with pytest.raises(ValueError, match="needs a loss"):
        study.tables(measure="d", relative_to="OLS")
