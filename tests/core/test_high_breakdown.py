import numpy as np
import pytest
from examples import R_FITS, r_case
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from jaxridge import MM, Estimator, Penalised, Status, explain, m_estimate, solve, solve_batch

pytestmark = pytest.mark.usefixtures("x64")
HBK_X, HBK_Y = r_case("hbk")


@pytest.mark.parametrize("name", ["hbk", "starsCYG", "wood", "telef"])
def test_mm_equals_lmrob(name):
    fit, expected = m_estimate(*r_case(name), MM()), R_FITS[name]["mm"]
    assert fit.status == Status.OK
    assert_allclose([*fit.coef, fit.scale], [*expected["coef"], expected["scale"]], atol=1e-7)


@pytest.mark.parametrize("far", [30, 1e6, 1e12])
def test_leverage_points_reach_neither_the_fit_nor_the_canonical_form(far):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(75), rng.normal(size=(75, 3))])
    y = X @ [1, 2, 3, 4] + 0.3 * rng.normal(size=75)
    X[:20, 1] += far
    solution, fit = explain(X, y, "aligned", unpenalized=1, standardize=True)
    assert solution.status == Status.OK
    assert (fit.weights[:20] == 0).all()
    assert_allclose(solution.coef, np.linalg.lstsq(X[20:], y[20:])[0], atol=0.05)


def test_rare_categories_give_no_singular_subsets():
    rng = np.random.default_rng(1)
    X = np.eye(4)[np.repeat(range(4), [66, 6, 2, 1])]
    y = X @ [0, 50, -70, 90] + 0.1 * rng.normal(size=75) + 30 * np.isin(range(75), [0, 1, 69])
    fit = m_estimate(X, y, MM())
    assert fit.status == Status.OK
    assert_allclose(fit.coef, [0, 50, -70, 90], atol=0.3)


@pytest.mark.parametrize("coef", [(1, 2, 3, 4), (0, 0, 0, 0)])
def test_mm_finds_an_exact_fit_of_most_rows(coef):
    fit = m_estimate(HBK_X, HBK_X @ coef + 9 * (np.arange(75) > 55), MM())
    assert fit.status == Status.EXACT_FIT
    assert_allclose(fit.coef, coef, atol=1e-10)


@given(st.integers(-9, 9))
def test_aligned_is_equivariant_in_the_units_of_y(power):
    options = {"unpenalized": 1, "standardize": True}
    plain, scaled = (solve(HBK_X, HBK_Y * u, "aligned", **options) for u in (1, -(10.0**power)))
    assert_allclose(scaled.coef, -(10.0**power) * plain.coef, rtol=1e-7)


def test_batched_mm_gives_the_single_fits():
    Y = HBK_Y + np.random.default_rng(2).standard_t(2, (12, 75))
    expected = [m_estimate(HBK_X, y, MM()).coef for y in Y]
    assert_allclose(solve_batch(HBK_X, Y, "MM").coef, expected, atol=1e-8)


def wide_data(rng, n):
    factors, loadings = rng.normal(size=(n, 3)), np.random.default_rng(0).normal(size=(3, 60))
    X = factors @ loadings + 0.3 * rng.normal(size=(n, 60))
    return X, X[:, :10].sum(1) + rng.normal(size=n)


def test_penalised_solves_its_equations_and_predicts_well_with_more_columns_than_rows():
    rng = np.random.default_rng(4)
    (X, y), (new_X, new_y) = wide_data(rng, 40), wide_data(rng, 2000)
    y[:4] += 200
    solution = solve(X, y, "penalised")
    assert solution.status == Status.OK
    residuals = y - X @ solution.coef
    threshold = 1.345 * np.median(np.abs(residuals)) / 0.6745
    force = X.T @ np.clip(residuals, -threshold, threshold)
    assert_allclose(force, solution.k * solution.coef, rtol=1e-6, atol=1e-8)

    def error(coef):
        return np.mean((new_y - new_X @ coef) ** 2)

    clean_X, clean_y = X[4:], y[4:]
    best_clean_ridge = min(
        error(np.linalg.solve(clean_X.T @ clean_X + k * np.eye(60), clean_X.T @ clean_y))
        for k in np.logspace(-2, 3, 20)
    )
    assert error(solution.coef) < 1.5 * best_clean_ridge


def test_penalised_without_clipping_is_ridge():
    X, y = wide_data(np.random.default_rng(5), 40)
    X[:, 0] = 1
    coef = solve(X, y, Estimator("ridge", base=Penalised(k=2.0, c=1e9)), unpenalized=1).coef
    penalty = np.diag(2.0 * (np.arange(60) > 0))
    assert_allclose(coef, np.linalg.solve(X.T @ X + penalty, X.T @ y), atol=1e-9)
