"""Estimators that are no factors on the eigenvectors, and bases with their own covariance."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.linalg import hadamard

import jaxridge as jr
from jaxridge import CATALOGUE, Estimator, LeastSquares, pretest, restricted, solve_batch, stein

rng = np.random.default_rng(0)
X = np.column_stack([np.ones(32), rng.normal(size=(32, 4)) * [1, 2, 0.5, 1] + 0.5])
R, r = np.array([[1, -1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1.0]]), np.array([0, 0.1, 0])
ETA = X @ [0.5, 0.2, 0.2, 0.1, 0] + np.linspace(0, 1, 12)[:, None] * X[:, 4]
RESPONSES = {"normal": ETA + rng.normal(size=ETA.shape), "poisson": rng.poisson(np.exp(ETA))}


@pytest.mark.parametrize("distribution", RESPONSES)
def test_restricted_pretest_and_stein_follow_statsmodels_tests(distribution):
    Y, is_normal = RESPONSES[distribution], distribution == "normal"
    rivals = [restricted(R, r), pretest(R, r), stein(R, r), stein(R, r, of="HKB"), "HKB"]
    found = solve_batch(X, Y, rivals, unpenalized=1, standardize=True, distribution=distribution)
    full, rejected = np.pad(R, ((0, 0), (1, 0))), set()
    for y, coef, k in zip(Y, found.coef, found.k[:, -1], strict=True):
        model = (
            sm.OLS(y, X).fit() if is_normal else sm.GLM(y, X, sm.families.Poisson()).fit(tol=1e-13)
        )
        b, C = model.params, model.cov_params()
        b_R = b - C @ full.T @ np.linalg.solve(full @ C @ full.T, full @ b - r)
        test = model.wald_test((full, r), scalar=True)
        wald, constant = (3 * test.statistic, 27 / 29) if is_normal else (test.statistic, 1)
        b_S = b_R + max(0, 1 - constant / wald) * (b - b_R)
        gram = np.linalg.inv(C) * model.scale
        ridged = np.linalg.solve(gram + k * np.diag(X.var(axis=0, ddof=1)), gram @ b_S)
        assert_allclose(coef[:4], [b_R, b if test.pvalue < 0.05 else b_R, b_S, ridged], atol=1e-6)
        rejected.add(test.pvalue < 0.05)
    assert len(rejected) == 2 and (found.status == 0).all()


def test_the_eigenvectors_give_the_base_fit_even_at_ties():
    functions = (
        lambda c: c.eigenvectors @ c.coef,
        lambda c: jnp.diag(c.eigenvectors * c.eigenvalues @ c.eigenvectors.T),
    )
    rivals = [Estimator("e", coef=function, base=LeastSquares()) for function in functions]
    balanced = np.column_stack([np.ones(32), hadamard(32)[:, 1:5] * [1, 1, 1, 2]])
    for design in (X, balanced):
        Y = RESPONSES["normal"]
        coef = solve_batch(design, Y, rivals, unpenalized=1).coef
        assert_allclose(coef[:, 0], np.linalg.lstsq(design, Y.T)[0].T, atol=1e-12)
        assert_allclose(coef[0, 1, 1:], 32 * design[:, 1:].var(axis=0))


def test_steins_estimator_has_a_derivative(x64):
    def slope(y):
        return jr.solve(X[:, 1:], y, stein(R, r)).coef[3]

    y, step = RESPONSES["normal"][-1], 1e-6 * X[:, 4]
    change = (slope(y + step) - slope(y - step)) / 2
    assert jax.jit(jax.grad(slope))(y) @ step == pytest.approx(float(change), rel=1e-6)


def test_bad_restrictions():
    for words, call in {
        "at least 3": lambda: stein(R[:2]),
        "follow from the others": lambda: restricted(R[[0, 0]]),
        "an entry for each row": lambda: restricted(R, [0, 0]),
        "such as 0.05": lambda: pretest(R, level=5),
        "a column for each of 5 slopes": lambda: solve_batch(X, ETA, restricted(R)),
        "scaling='none'": lambda: jr.fit(X[:, 1:], ETA[0], restricted(R)),
        "`compare` and `sweep`": lambda: jr.fit(X[:, 1:], ETA[0], jr.External("e", np.add)),
        "a name of its own": lambda: jr.compare(X[:, 1:], ETA[0], [restricted(R[1:])] * 2),
        "by their places": lambda: jr.compare(X[:, :4], ETA[0], restricted(R[1:])),
        "did you mean": lambda: CATALOGUE["Lui"],
    }.items():
        with pytest.raises(ValueError, match=words):
            call()


def test_a_fold_that_loses_a_column_fails_for_an_estimator_that_counts_columns():
    rare = np.column_stack([np.arange(32) == 0, X[:, 2:]])
    table = jr.compare(rare, RESPONSES["normal"][0], restricted(R[1:]), folds=4)
    assert table.failed_folds.item() == 1 and table.x3.item() == 0


def test_errors_are_refused_for_a_rule_that_changed_after_the_fit():
    k = 1.0
    model = jr.fit(
        X[:, 1:], RESPONSES["normal"][0], Estimator("e", k=lambda c: k, base=LeastSquares())
    )
    k = 2.0
    with pytest.raises(ValueError, match="changed since the fit"):
        model.tidy("shrunken")


def test_a_negative_variance_is_a_failure():
    with pytest.raises(ValueError, match="the e fit failed"):
        jr.fit(X[:, 1:], ETA[0], Estimator("e", base=lambda X, y: (X[0], -1.0)))


def poisson(X, y, offset):
    def information(b):
        return X.T * jnp.exp(offset + X @ b) @ X

    def newton(_, b):
        return b + jnp.linalg.solve(information(b), X.T @ (y - jnp.exp(offset + X @ b)))

    coef = jax.lax.fori_loop(0, 30, newton, jnp.zeros(X.shape[1]))
    return coef, jnp.linalg.inv(information(coef))


def test_a_base_with_its_own_covariance_is_as_the_built_in_one():
    how = {"distribution": "poisson", "offset": np.linspace(0, 1, 32)}
    y = RESPONSES["poisson"][2]
    own, built_in = (
        jr.fit(X[:, 1:], y, CATALOGUE["Liu"].on(base), **how) for base in (poisson, LeastSquares())
    )
    assert_allclose(own.tidy().iloc[:, :3], built_in.tidy().iloc[:, :3], rtol=1e-6)
    assert (own.d, own.mse) == pytest.approx((built_in.d, built_in.mse))
    overdispersed = jr.fit(X[:, 1:], 10 * y, CATALOGUE["Liu"].on(poisson), **how)
    assert overdispersed.cautions == []
    with pytest.raises(ValueError, match="unless y is normal, a covariance"):
        jr.fit(X[:, 1:], y, Estimator("e", base=lambda X, y: X[0]), distribution="poisson")
    with pytest.raises(ValueError, match="the argument `offset`"):
        jr.fit(X[:, 1:], y, Estimator("e", base=lambda X, y: poisson(X, y, 0)), **how)


def test_without_scaling_a_base_sees_the_users_numbers():
    def equal_slopes(X, y):
        tying = jnp.eye(4)[jnp.array([0, 1, 1, 2, 3])]
        return tying @ jnp.linalg.lstsq(X @ tying, y)[0]

    own, built_in = (
        jr.fit(X[:, 1:], RESPONSES["normal"][0], estimator, scaling="none")
        for estimator in (Estimator("e", base=equal_slopes), restricted(R[0]))
    )
    assert own.coef["x1"] == own.coef["x2"]
    assert_allclose(own.tidy().estimate, built_in.tidy().estimate)
