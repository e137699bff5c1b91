import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from statsmodels.stats.outliers_influence import variance_inflation_factor

from jaxridge import Estimator, LeastSquares, datasets, fit

RLM = pd.read_csv(Path(__file__).parents[1] / "reference" / "summary_rlm.csv")
WEIGHTS = 1 + np.arange(1, 22) % 3
R_CASES = {
    "tobacco": {},
    "stackloss": {},
    "no_intercept": {"intercept": False},
    "inverse_variance": {"inverse_variance_weights": WEIGHTS},
    "frequency": {"frequency_weights": WEIGHTS},
}


@pytest.mark.parametrize("case", R_CASES)
def test_the_m_fit_and_its_standard_errors_are_those_of_summary_rlm(case):
    frame = datasets.tobacco() if case == "tobacco" else datasets.stackloss()
    model, r = fit(frame, frame.columns[-1], "M", **R_CASES[case]), RLM[RLM.case == case]
    assert model.tidy().index.tolist() == r.term.tolist()
    assert_allclose(model.tidy()[["estimate", "std_error"]], r[["coef", "std_error"]], rtol=1e-6)
    assert model.scale == pytest.approx(r.scale.iloc[0], rel=1e-6)


def test_least_squares_and_diagnostics_match_statsmodels_on_longley():
    frame = datasets.longley()
    frame -= frame.iloc[8]  # statsmodels loses digits to the columns' large means
    X = sm.add_constant(frame.drop(columns="employed"))
    model, peer = fit(frame, "employed", "OLS"), sm.OLS(frame.employed, X).fit(method="qr")
    assert_allclose(model.tidy().estimate, peer.params, rtol=1e-8)
    assert_allclose(model.tidy().std_error, peer.bse, rtol=1e-8)
    assert_allclose(model.residuals, peer.resid, rtol=1e-6)
    assert_allclose(model.tidy("rows").leverage, peer.get_influence().hat_matrix_diag, rtol=1e-6)
    vif = [variance_inflation_factor(X.to_numpy(), j) for j in range(1, 7)]
    assert_allclose(model.tidy().vif.iloc[1:], vif, rtol=1e-6)


def test_a_polynomial_too_ill_conditioned_for_the_core_is_still_solved():
    x = np.linspace(20, 30, 16)
    X, y = x[:, None] ** np.arange(1, 7), np.sin(x)
    model = fit(X, y, "OLS")
    assert model.tidy("fit").condition_number.item() > 1e14
    assert_allclose(model.fitted, np.polynomial.Polynomial.fit(x, y, 6)(x), atol=1e-7)


def test_the_papers_scaling_gives_the_papers_tobacco_fit(tobacco):
    X, y = ((part - part.mean()) / part.std() for part in tobacco)
    model = fit(X, y * 7, "MTPM1", intercept=False, y_scale="sd")
    assert (model.k, model.q, model.mse) == pytest.approx((123.3198, 2.070292, 2.703547), rel=1e-6)
    assert_allclose(model.coef / 7, [0.2466879, 0.2384661, 0.2439309, 0.2486218], atol=1e-7)
    assert model.intercept == 0


def test_a_fixed_k_is_ridge_on_z_scored_columns_with_a_free_intercept(tobacco):
    X, y = tobacco
    z = ((X - X.mean()) / X.std()).to_numpy()
    slopes = np.linalg.solve(z.T @ z + 5 * np.eye(4), z.T @ y) / X.std()
    model = fit(X, y, Estimator("fixed", k=5.0, base=LeastSquares()))
    assert_allclose(model.coef, slopes, rtol=1e-10)
    assert model.intercept == pytest.approx(y.mean() - X.mean() @ slopes)


def test_a_rule_that_has_changed_is_not_served_from_the_cache(tobacco):
    setting = {"factor": 1.0}
    mine = Estimator("mine", k=lambda c: setting["factor"] * c.eigenvalues[0], base=LeastSquares())
    first = fit(*tobacco, mine).k
    setting["factor"] = 2.0
    assert fit(*tobacco, mine).k == pytest.approx(2 * first)


POWERS = st.lists(st.integers(-30, 30), min_size=5, max_size=5)


@pytest.mark.parametrize("estimator", ["MTPM1", None])
@given(powers=POWERS, shift=st.floats(-1e5, 1e5), sign=st.sampled_from([-1, 1]))
def test_no_result_depends_on_units_or_origin(estimator, powers, shift, sign):
    frame = datasets.tobacco()
    units = sign * 10.0 ** np.array(powers)
    plain, moved = fit(frame, "y", estimator), fit((frame + shift) * units, "y", estimator)
    assert moved.k == pytest.approx(plain.k, rel=1e-6)
    assert_allclose(moved.coef * units[:4] / units[4], plain.coef, rtol=1e-6)
    assert_allclose(moved.fitted / units[4] - shift, plain.fitted, rtol=1e-6)


def test_the_unit_of_inverse_variance_weights_does_not_matter(tobacco):
    weights = np.linspace(1, 3, 30)
    one, other = (fit(*tobacco, "MTPM1", inverse_variance_weights=weights * c) for c in (1, 1e6))
    assert_allclose(one.coef, other.coef, rtol=1e-8)


def test_a_sum_of_columns_gets_the_minimum_norm_slopes(tobacco):
    X, y = tobacco
    X = X.assign(total=X.x1 + X.x2 + 1e4)
    with pytest.warns(UserWarning, match="columns x1, x2, total are"):
        model = fit(X, y, "OLS")
    z = (X - X.mean()) / X.std()
    assert_allclose(model.coef, np.linalg.pinv(z, rcond=1e-9) @ y / X.std(), rtol=1e-7)


def test_a_failed_fit_is_an_error(tobacco):
    broken = Estimator("broken", k=lambda c: jnp.nan * c.variance, base=LeastSquares())
    with pytest.raises(ValueError, match="the broken fit failed: .*NaN"):
        fit(*tobacco, broken)
    with pytest.raises(ValueError, match="more rows than columns.*'penalised'"):
        fit(tobacco[0][:5], tobacco[1][:5], "M")


def test_the_global_precision_flag_is_left_alone(tobacco):
    assert fit(*tobacco, "M").coef.dtype == np.float64
    assert not jax.config.jax_enable_x64


def test_a_fit_survives_pickling_and_changes_to_the_callers_data():
    frame = datasets.tobacco()
    model = fit("y ~ x1 + x2 + log(x3) + x4", data=frame, estimator="MTPM1")
    assert pickle.loads(pickle.dumps(model)).predict(frame).equals(model.fitted)
    X, y = frame.to_numpy(copy=True)[:, :4], frame.y.to_numpy(copy=True)
    model = fit(X, y, "M")
    before = model.residuals
    X[:], y[:] = 0, 0
    assert model.residuals.equals(before)


def test_more_columns_than_rows_are_fitted_by_the_default():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(115, 30)) + 2 * rng.normal(size=(115, 1))
    y = X.mean(axis=1) + rng.normal(size=115)
    model = fit(X[:15], y[:15])
    assert model.estimator == "adaptive"
    assert np.std(y[15:] - model.predict(X[15:])) < 0.7 * np.std(y[15:])
    assert "std. error" not in model.summary()
    assert "scale says little" in model.summary()
