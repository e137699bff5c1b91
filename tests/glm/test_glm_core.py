import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import jaxridge as jr
from jaxridge.engine.unstable import float64

R = json.loads((Path(__file__).parents[1] / "reference/glm_fits.json").read_text())
COUNTS = ("poisson", "negative_binomial")


def in_r(name, estimator):
    case = R[name]
    X, Y = np.array(case["X"], float), np.array([case["y"]], float)
    options = {
        "distribution": case["distribution"],
        "offset": case.get("offset"),
        "link": case.get("link"),
    }
    solution, fit = jr.explain_batch(X, Y, estimator, **options)
    assert solution.status[0] == jr.Status.OK
    return fit.coef[0], np.sqrt(np.diag(fit.covariance[0])), fit.scale[0] ** 2


def made_up(distribution, members, n=40, intercept=0.5, dispersion=0.4, seed=0):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(n), rng.normal(size=(n, 2)), np.arange(n) % 4 == 0])
    beta = np.array([intercept, 0.5, -0.3, 0.2])
    mean = np.exp(X @ beta) * np.ones((members, 1))
    mixed = mean * rng.gamma(1 / dispersion, dispersion, mean.shape)
    Y = {
        "binomial": rng.random(mean.shape) < mean / (1 + mean),
        "poisson": rng.poisson(mean),
        "negative_binomial": rng.poisson(mixed),
        "gamma": mixed,
    }
    return X, Y[distribution].astype(float), beta


@pytest.mark.parametrize(
    ("name", "estimator"),
    [(name, e) for name in R for e in ("ML", "M") if e in R[name] and np.ndim(R[name]["y"]) == 1],
)
def test_fits_are_rs(name, estimator):
    for found, field in zip(
        in_r(name, estimator), ("coef", "std_error", "dispersion"), strict=True
    ):
        np.testing.assert_allclose(found, R[name][estimator][field], rtol=1e-7, atol=1e-9)


def test_possums_with_weights_on_x():
    coef, errors, _ = in_r("possum", jr.Estimator("hat", base=jr.QuasiLikelihood(1.6, "hat")))
    np.testing.assert_allclose(coef[:3], [-0.898213938628, 0.007172201041, -0.253355201755])
    np.testing.assert_allclose(errors[0], 0.269306882952)
    np.testing.assert_allclose(errors, R["possum"]["hat"]["std_error"])


def test_the_robust_negative_binomial_is_consistent_and_its_errors_honest():
    X, Y, beta = made_up("negative_binomial", 60, n=500, intercept=1.5)
    _, fit = jr.explain_batch(X, Y, "M", distribution="negative_binomial")
    z = (fit.coef - beta) / np.sqrt(np.diagonal(fit.covariance, axis1=1, axis2=2))
    assert np.abs(z.mean(axis=0)).max() < 3 / np.sqrt(len(Y))
    assert 0.85 < z.std() < 1.15
    assert abs(np.mean(fit.scale**2) - 0.4) < 0.02


@pytest.fixture(scope="module")
def moments():
    def of(name, mean, dispersion, c):
        return jr.DISTRIBUTIONS[name].clipped_moments(jnp.log(mean), dispersion, None, c)

    return jax.jit(of, static_argnums=0)


@given(st.sampled_from([*COUNTS, "gamma"]), st.floats(-6, 9), st.floats(-8, 1.5), st.floats(0.5, 5))
def test_the_moments_of_psi_are_sums_over_the_distribution(moments, name, eta, log_dispersion, c):
    mean, dispersion = np.exp([eta, log_dispersion])
    if name == "gamma":
        law = stats.gamma(1 / dispersion, scale=mean * dispersion)
        y, chances = law.ppf((np.arange(20_000) + 0.5) / 20_000), 1 / 20_000
    else:
        theta = 1 / dispersion
        law = (
            stats.poisson(mean)
            if name == "poisson"
            else stats.nbinom(theta, theta / (theta + mean))
        )
        y = np.arange(law.isf(1e-15) + 5)
        chances = law.pmf(y)
    r = (y - mean) / law.std()
    psi = np.clip(r, -c, c)
    with float64():
        found = moments(name, mean, dispersion, c)
    expected = [np.sum(chances * x) for x in (psi, psi**2, psi * r)]
    np.testing.assert_allclose(found, expected, atol=3e-3 if name == "gamma" else 1e-9)


def is_separated(X, y, distribution):
    """Whether the likelihood rises for ever in some direction, by linear programming."""
    if distribution == "binomial":
        falling, level = X * (1 - 2 * y)[:, None], X[:0]
    else:
        falling, level = X[y == 0], X[y > 0]
    sides = {"b_ub": np.zeros(len(falling)), "b_eq": np.zeros(len(level)), "bounds": (-1, 1)}
    return optimize.linprog(falling.sum(axis=0), A_ub=falling, A_eq=level, **sides).fun < -1e-9


@pytest.mark.parametrize("distribution", ["binomial", "poisson"])
def test_separation_is_found_where_it_is_and_nowhere_else(distribution):
    X, Y, _ = made_up(distribution, 60, intercept=-2.5)
    Y[0], Y[1, 0], Y[2, 0] = 0, -1, np.nan
    ml, robust = jr.solve_batch(X, Y, ["ML", "M"], distribution=distribution).status.T
    assert list(ml[:3]) == [jr.Status.ALL_ZERO, jr.Status.OUT_OF_RANGE, jr.Status.NON_FINITE]
    separated = np.array([is_separated(X, y, distribution) for y in Y[3:]])
    assert 10 < separated.sum() < 50
    np.testing.assert_array_equal(~jr.succeeded(ml[3:]), separated)
    assert set(ml[3:][separated]) | set(robust[3:][separated]) <= {
        jr.Status.SEPARATED,
        jr.Status.ALL_ZERO,
    }


def test_weights_count_rows():
    X, Y, _ = made_up("gamma", 1, n=60)
    counts = np.arange(60) % 3
    rows = np.repeat(np.arange(60), counts)
    holed = np.where(counts > 0, Y, np.nan)
    options = {"distribution": "gamma", "unpenalized": 1, "standardize": True}
    weighted = jr.solve_batch(X, holed, "RR", weights=counts, **options)
    repeated = jr.solve_batch(X[rows], Y[:, rows], "RR", **options)
    assert jr.succeeded(weighted.status).all()
    np.testing.assert_allclose(weighted.coef, repeated.coef, rtol=1e-7)
    np.testing.assert_allclose(weighted.k, repeated.k, rtol=1e-7)


def test_rules_shrink_along_the_eigenvectors_of_the_information():
    X, Y, _ = made_up("poisson", 1, n=60)
    solution, fit = jr.explain_batch(X, Y, "RR", distribution="poisson")
    information = X.T * np.exp(X @ fit.coef[0]) @ X
    k = 1 / np.max((fit.coef[0] @ np.linalg.eigh(information)[1]) ** 2)
    ridge = np.linalg.solve(information + k * np.eye(4), information @ fit.coef[0])
    np.testing.assert_allclose(solution.coef[0], ridge, rtol=1e-8)


@pytest.mark.parametrize(
    ("distribution", "estimator"),
    [("binomial", "adaptive"), ("negative_binomial", "M")],
)
def test_gradients_are_finite_differences(x64, distribution, estimator):
    X, (y,), _ = made_up(distribution, 1, n=60)
    rng = np.random.default_rng(1)
    point = X, np.ones(60), np.zeros(60)
    direction = [rng.normal(size=x.shape) for x in point]
    direction[0][:, 0] = 0  # the default leaves a constant column free, and jumps if it varies

    @jax.jit
    @jax.value_and_grad
    def along(step):
        X, weights, offset = (x + step * d for x, d in zip(point, direction, strict=True))
        options = {"weights": weights, "offset": offset, "distribution": distribution}
        return jnp.sum(jr.solve(X, y, estimator, **options).coef ** 2)

    difference = (along(1e-5)[0] - along(-1e-5)[0]) / 2e-5
    np.testing.assert_allclose(along(0.0)[1], difference, rtol=1e-4)


@pytest.mark.parametrize("case", [R["epilepsy"], R["clotting"]], ids=["poisson", "gamma"])
def test_float32_has_four_digits(case):
    fit = jr.m_estimate(np.array(case["X"]), np.array(case["y"]), distribution=case["distribution"])
    assert fit.coef.dtype == np.float32 and fit.status == jr.Status.OK
    np.testing.assert_allclose(fit.coef, case["M"]["coef"], atol=1e-4)


def test_what_has_no_counterpart_is_refused():
    X, Y, _ = made_up("poisson", 1)
    with pytest.raises(ValueError, match="MM has no counterpart for the distribution 'poisson'"):
        jr.solve_batch(X, Y, "MM", distribution="poisson")
    with pytest.raises(ValueError, match="did you mean 'poisson'"):
        jr.solve_batch(X, Y, "M", distribution="poison")
    with pytest.raises(ValueError, match="needs a distribution"):
        jr.m_estimate(X, Y[0], jr.QuasiLikelihood())


def test_maximum_likelihood_settles_though_some_counts_dwarf_their_means():
    design = jr.Design(n=67, p=6, rho=0.93, outliers=0.15, distribution="negative_binomial")
    X, Y, _ = jr.simulate(design.cells[0], 0, 16)
    solution, fit = jr.explain_batch(X[0], Y, "ML", distribution="negative_binomial")
    mean = np.exp(solution.coef @ X[0].T)
    assert (solution.status == jr.Status.OK).all()
    np.testing.assert_allclose(
        (Y - mean) / (1 + fit.scale[:, None] ** 2 * mean) @ X[0], 0, atol=1e-7
    )
