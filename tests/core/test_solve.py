import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import LINE, D, x, z_scored_tobacco
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from jaxridge import PAPER_ESTIMATORS, Estimator, LeastSquares, Status, m_estimate, solve

pytestmark = pytest.mark.usefixtures("x64")

# k, q, the coefficients and the plug-in MSE, from an independent NumPy reading of the formulas.
TOBACCO = """
OLS   0          1        1.5073939 -0.5210664 -0.8416037 0.8217096 1.120594
RR    0.02290562 1        1.1886289 -0.4615907 -0.5949950 0.8348981 0.866779
TPR   0.02290562 1.002220 1.1912673 -0.4626154 -0.5963158 0.8367514 0.867499
M     0          1        1.0271535 -0.4789284 -0.6777978 1.1030757 0.238509
RME   0.01372768 1        0.8978555 -0.4468484 -0.5561347 1.0788357 0.209427
TRME1 2.083426   1.018057 0.2888596  0.1210444  0.2199728 0.3471778 2.283827
TRME2 0.09869733 1.386513 0.8168616 -0.4395079 -0.2750101 1.2481037 0.347913
MTPM1 123.3198   2.070292 0.2466879  0.2384661  0.2439309 0.2486218 2.703547
MTPM2 2.462625   1.023258 0.2835518  0.1367659  0.2247187 0.3339171 2.339251
MTPM3 0.3759082  1.007642 0.4058126 -0.1235440  0.0812024 0.6166987 1.341206
MTPM4 5.841983   1.051683 0.2629610  0.1925148  0.2370423 0.2858034 2.540000
MTPM5 0.1166610  1.004978 0.5638425 -0.2987328 -0.1596478 0.8733474 0.622603
MTPM6 0.01780776 1.001507 0.8693564 -0.4389768 -0.5271134 1.0719536 0.213850
"""
X, y = z_scored_tobacco()


def test_the_tobacco_table_to_its_digits():
    solution = solve(X, y, PAPER_ESTIMATORS)
    found = np.column_stack([solution.k, solution.q, solution.coef, solution.mse])
    for name, row, line in zip(PAPER_ESTIMATORS, found, TOBACCO.strip().splitlines(), strict=True):
        digits = [len(text.partition(".")[2]) for text in line.split()[1:]]
        assert [name, *(f"{v:.{d}f}" for v, d in zip(row, digits, strict=True))] == line.split()
    assert_allclose(m_estimate(X, y).scale, 0.0549968, atol=5e-8)


def test_one_name_in_any_case_gives_its_row():
    alone, together = solve(X, y, "mtpm1"), solve(X, y, PAPER_ESTIMATORS)
    assert alone.coef.shape == (4,)
    assert_allclose(alone.coef, together.coef[7], rtol=1e-12)


@given(st.permutations(range(4)), st.integers(0, 1000))
def test_tied_eigenvalues_leave_no_trace_of_the_column_order(order, seed):
    rng = np.random.default_rng(seed)
    dummies = np.vstack([np.tile(np.eye(4), (7, 1)), np.ones((2, 4))])
    response = dummies @ rng.normal(size=4) + rng.standard_t(2, 30)
    first, second = (solve(X, response, PAPER_ESTIMATORS) for X in (dummies, dummies[:, order]))
    assert_allclose(first.coef[:, order], second.coef, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("coef", [(1, 2, 3, 4), (0, 0, 0, 0)])
def test_nothing_is_shrunk_at_an_exact_fit(coef):
    solution = solve(X, X @ coef, PAPER_ESTIMATORS)
    assert (solution.status == Status.EXACT_FIT).all()
    assert (solution.k == 0).all() and (solution.q == 1).all()
    assert_allclose(solution.coef, np.tile(coef, (13, 1)), atol=1e-11)


def test_failures_reach_every_estimator():
    assert (solve(X[:, [0, 1, 2, 2]], y, PAPER_ESTIMATORS).status == Status.SINGULAR).all()
    assert (solve(X, np.append(y[1:], np.nan), PAPER_ESTIMATORS).status == Status.NON_FINITE).all()


def test_k_is_capped_and_a_rule_that_gives_nan_fails():
    solution = solve(X, y, [Estimator("huge", k=np.inf), Estimator("broken", k=np.nan)])
    assert solution.status.tolist() == [Status.OK, Status.NON_FINITE]
    assert_allclose(solution.k[0], 1e8 * np.linalg.eigvalsh(X.T @ X)[-1])


def test_a_rule_sees_the_present_value_of_what_it_closes_over():
    mine = Estimator(
        "mine", k=lambda c: factor * c.variance / jnp.max(c.coef**2), base=LeastSquares()
    )
    for factor in (1.0, 2.0):
        assert_allclose(solve(X, y, mine).k, factor * 0.02290562, rtol=1e-6)


def test_an_unpenalized_intercept_and_standardised_columns():
    raw = X[:, 1:] * [1e-3, 1, 1e4] + [5, -2, 1e5]
    ridge = Estimator("ridge", k=3.0, base=LeastSquares())
    found = solve(
        np.column_stack([np.ones(30), raw]), y + 7, ridge, unpenalized=1, standardize=True
    )
    z = X[:, 1:]
    slopes = np.linalg.solve(z.T @ z + 3 * np.eye(3), z.T @ y) / raw.std(0, ddof=1)
    assert_allclose(found.coef, [7 - raw.mean(0) @ slopes, *slopes], rtol=1e-9)


def test_integers_are_promoted():
    assert_allclose(solve(LINE.astype(int), (x**2).astype(int), "OLS").coef, [-22, 11])


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="unknown estimator 'MTMP1'; did you mean 'MTPM1'"):
        solve(LINE, D, "MTMP1")
    with pytest.raises(ValueError, match="no estimator"):
        solve(LINE, D, ())
    with pytest.raises(TypeError, match="Estimator"):
        solve(LINE, D, lambda c: 1.0)
    with pytest.raises(ValueError, match=r"k of estimator 'matrix' must have shape \(\) or \(2,\)"):
        solve(LINE, D, Estimator("matrix", k=lambda c: c.coef[None]))
    with pytest.raises(ValueError, match="n = 2 and p = 2"):
        solve(LINE[:2], D[:2], "RME")


def test_all_estimators_share_one_m_fit_and_one_fixed_point():
    program = jax.make_jaxpr(lambda X, y: solve(X, y, PAPER_ESTIMATORS))(X, y)
    assert str(program).count("while[") == 2
