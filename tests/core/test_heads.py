"""Fits as layers of a network: wide data, float32, and derivatives in everything.

Each case of the property test compiles twice. So by default a sample runs, and
`JAXRIDGE_CONFORMANCE=full` runs every base under every distribution, narrow and wide.
"""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import collinear, r_case
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

import jaxridge as jr
from jaxridge import Estimator, Penalised, SmoothHuber, Status, solve
from jaxridge.solvers.krylov import krylov_solve

pytestmark = pytest.mark.usefixtures("x64")

# Each takes one positive number for each penalised column.
HEADS = {
    "ridge": lambda t: Estimator("head", k=t[0], base=jr.LeastSquares()),
    "penalised": lambda t: Estimator("head", base=Penalised(t[0], c=t[1])),
    "by column": lambda t: Estimator("head", base=Penalised(t)),
    "cross-validated": lambda t: Estimator("head", base=Penalised(c=t[0])),
    "adaptive": lambda t: Estimator("head", base=jr.Adaptive()),
    "least squares": lambda t: Estimator("head", base=jr.LeastSquares()),
    "Huber": lambda t: Estimator("head", base=jr.Huber(t[0])),
    "smooth": lambda t: Estimator("head", base=SmoothHuber(t[0])),
    "bisquare": lambda t: Estimator("head", base=jr.Bisquare(4 * t[0])),
    "Hampel": lambda t: Estimator("head", base=jr.Hampel(t[0])),
    "MM": lambda t: Estimator("head", base=jr.MM(4 * t[0])),
}
SHAPES = {"narrow": (40, 4), "middling": (40, 20), "wide": (16, 40)}
RESPONSES = {
    "normal": lambda rng, eta: eta + 0.3 * rng.standard_t(3, len(eta)),
    "binomial": lambda rng, eta: 1.0 * (rng.logistic(size=len(eta)) < eta),
    "poisson": lambda rng, eta: 1.0 * rng.poisson(np.exp(1 + eta / 2)),
    "quasipoisson": lambda rng, eta: 2.0 * rng.poisson(np.exp(1 + eta / 2)),
    "negative_binomial": lambda rng, eta: 1.0 * rng.poisson(rng.gamma(2, 3 * np.exp(eta / 2))),
    "gamma": lambda rng, eta: rng.gamma(4, np.exp(eta / 2)),
    "inverse_gaussian": lambda rng, eta: rng.wald(np.exp(eta / 2), 5),
    "beta": lambda rng, eta: rng.beta(4 * np.exp(eta / 2), 4),
    "quasibinomial": lambda rng, eta: rng.beta(4 * np.exp(eta / 2), 4),
}
CASES = [
    ("by column", "normal", "wide"),
    ("penalised", "normal", "middling"),
    ("penalised", "binomial", "wide"),
    ("smooth", "normal", "narrow"),
]
if os.environ.get("JAXRIDGE_CONFORMANCE") == "full":
    CASES = [(head, "normal", shape) for head in list(HEADS)[:5] for shape in SHAPES]
    CASES += [(head, "normal", "narrow") for head in list(HEADS)[5:]]
    for name in list(RESPONSES)[1:]:
        CASES += [(head, name, "wide") for head in ("ridge", "by column", "adaptive")]
        CASES += [
            (head, name, "narrow") for head in ("penalised", "least squares", "Huber", "adaptive")
        ]


@pytest.mark.parametrize("head, distribution, shape", CASES)
def test_gradients_equal_finite_differences_and_float32_follows(head, distribution, shape):
    @jax.jit
    def value_and_gradient(point):
        def value(X, y, weights, constants):
            options = {"weights": weights, "unpenalized": 1, "distribution": distribution}
            found = solve(X, y, HEADS[head](constants), **options)
            return jnp.sum(jnp.sin(1 + found.coef)), found.status

        return jax.value_and_grad(value, range(4), has_aux=True)(*point)

    (n, p), step = SHAPES[shape], 1e-5
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = np.column_stack([np.ones(n), rng.normal(size=(n, p - 1))])
        y = RESPONSES[distribution](rng, X @ rng.normal(size=p) / p**0.5)
        weights = rng.uniform(0.5, 2, n) * (np.arange(n) != 3)
        point = [X, y, weights, rng.uniform(1, 1.5, p - 1)]
        (value, status), gradients = value_and_gradient(point)
        (_, single_status), singles = value_and_gradient([x.astype("float32") for x in point])
        assert status == single_status == Status.OK

        # The differences are one-sided, as a derivative in a weight of 0 is.
        is_continuous = np.all(y % 1 != 0)
        directions = [rng.normal(size=x.shape) for x in point]
        directions[0][:, 0], directions[1], directions[2][3] = 0, directions[1] * is_continuous, 1
        for part, direction in enumerate(directions):
            near, far = (
                value_and_gradient([*point[:part], point[part] + h * direction, *point[part + 1 :]])
                for h in (step, 2 * step)
            )
            expected = (4 * near[0][0] - far[0][0] - 3 * value) / (2 * step)
            size, where = np.linalg.norm(gradients[part]), f"seed {seed}, argument {part}"
            assert abs(np.sum(gradients[part] * direction) - expected) <= 1e-4 * size + 1e-8, where
            assert np.linalg.norm(singles[part] - gradients[part]) <= 5e-3 * size + 1e-6, where


def features(n, p):
    rng = np.random.default_rng(0)
    X = np.maximum(rng.normal(size=(n, 16)) @ rng.normal(size=(16, p)) / 4, 0)
    return X.astype("float32"), rng.normal(size=n).astype("float32")


def sum_and_slope(head):
    def total(k, X, y):
        found = solve(X, y, head(k))
        return jnp.sum(found.coef), found

    return jax.jit(jax.value_and_grad(total, has_aux=True))


@pytest.mark.parametrize("shape", [(25, 512), (100, 256)])
def test_float32_ridge_keeps_its_digits_at_a_small_k(shape):
    ridge = sum_and_slope(lambda k: Estimator("head", k=k, base=jr.LeastSquares()))
    X, y = features(*shape)
    u, s, vt = np.linalg.svd(X.astype(float), full_matrices=False)
    for k in (1e-6, 1e-3, 10):
        (_, found), slope = ridge(np.float32(k), X, y)
        coef = (y @ u * s / (s**2 + k)) @ vt
        assert found.status == Status.OK
        assert np.linalg.norm(found.coef - coef) < 1e-5 * np.linalg.norm(coef)
        assert_allclose(slope, np.sum(-(y @ u * s / (s**2 + k) ** 2) @ vt), rtol=1e-4, atol=1e-6)

    # With two equal rows that disagree, float32 cannot hold the fit at so small a k.
    X[1], y[1] = X[0], y[0] + 5
    (_, found), slope = ridge(np.float32(1e-4), X, y)
    assert found.status == Status.SINGULAR and np.isnan(slope)


def huber_by_reweighting(X, y, k):
    kernel, weights = X @ X.T, np.ones(len(y))
    for _ in range(2500):
        dual = np.linalg.solve(kernel + np.diag(k / weights), y)
        sizes = np.abs(k * dual / weights)
        weights = np.minimum(1, 1.345 * np.median(sizes) / 0.6745 / sizes)
    return X.T @ dual


def test_float32_penalised_reaches_the_root_of_plain_reweighting():
    X, y = features(100, 256)
    head = sum_and_slope(lambda k: Estimator("head", base=Penalised(k)))
    (_, found), slope = head(np.float32(0.01), X, y)
    below, above = (huber_by_reweighting(X.astype(float), y, k) for k in (0.00999, 0.01001))
    assert found.status == Status.OK
    assert_allclose(found.coef, (below + above) / 2, atol=1e-5)
    assert_allclose(slope, np.sum(above - below) / 2e-5, rtol=1e-3)


def test_the_active_set_ends_at_a_root_even_where_it_cycles():
    rng = np.random.default_rng(0)
    X = np.maximum(rng.normal(size=(300, 30, 16)) @ rng.normal(size=(16, 25)) / 4, 0)
    Y = rng.normal(size=(300, 30))
    Y[::3, 0], Y[-1, 0] = 1e12, np.nan
    fits = jax.jit(jax.vmap(lambda X, y: jr.m_estimate(X, y, Penalised(1e-3))))(X, Y)
    assert fits.status.tolist() == [Status.OK] * 299 + [Status.NON_FINITE]
    assert fits.iterations.max() > 25
    for design, y, coef in zip(X[:-1], Y, np.asarray(fits.coef), strict=False):
        threshold = 1.345 * np.median(np.abs(y - design @ coef)) / 0.6745
        scores = np.clip(y - design @ coef, -threshold, threshold)
        assert_allclose(scores @ design, 1e-3 * coef, atol=1e-7 * threshold)


def test_an_iterative_solve_is_right_or_nan():
    rng = np.random.default_rng(0)
    solved = jax.jit(lambda matrix, side: krylov_solve(lambda x: matrix @ x, side))
    matrix, side = np.eye(60) + rng.normal(size=(60, 60)) / 10, 1e-200 * rng.normal(size=60)
    assert_allclose(solved(matrix, side), np.linalg.solve(matrix, side), rtol=1e-7)
    assert not solved(matrix, 0 * side).any()
    assert np.isnan(solved(matrix * (np.arange(60) > 0), side)).all()


@pytest.mark.parametrize("n", [12, 60])
def test_logistic_ridge_on_separable_data_is_scikit_learns(n):
    X = np.column_stack([np.ones(n), np.random.default_rng(0).normal(size=(n, 15))])
    y = 1.0 * (X[:, 1] > 0)
    peer = LogisticRegression(C=1 / 0.5, tol=1e-12, solver="newton-cg").fit(X[:, 1:], y)
    head = Estimator("head", k=0.5, base=jr.LeastSquares())
    head = head if n > 16 else Estimator("head", base=Penalised(np.full(15, 0.5), c=1e9))
    found = solve(X, y, head, unpenalized=1, distribution="binomial")
    assert found.status == Status.OK
    assert_allclose(found.coef, [*peer.intercept_, *peer.coef_[0]], atol=1e-7)


def test_a_row_can_be_valued_before_it_is_added():
    X, y = r_case("stackloss")
    X, y = np.vstack([X, X[:1]]), np.append(y, np.nan)
    slope = jax.jit(
        jax.value_and_grad(lambda w: solve(X, y, "RR", weights=w, unpenalized=1).coef[1])
    )
    weights = np.append(np.arange(21) != 5, 0.0)
    value, gradient = slope(weights)
    assert_allclose(gradient[5], (slope(weights + 1e-7 * np.eye(22)[5])[0] - value) / 1e-7, 1e-4)
    assert_allclose(gradient[np.array([5, 21])], [0.0155, 0], atol=5e-5)


def test_a_simulated_risk_has_its_slope_in_c_under_the_smooth_loss():
    rng = np.random.default_rng(0)
    X = collinear(rng, 30, 4, 0.9)
    Y = X.sum(1) / 2 + rng.standard_t(3, (500, 30))

    @jax.jit
    def risk_and_slope(c):
        def risk(c):
            rme = jr.CATALOGUE["RME"].on(SmoothHuber(c))
            return 4 * jnp.mean((jax.vmap(lambda y: solve(X, y, rme).coef)(Y) - 0.5) ** 2)

        return jax.jvp(risk, (c,), (1.0,))

    for c in (1.345, 2.0):
        secant = (risk_and_slope(c + 0.05)[0] - risk_and_slope(c - 0.05)[0]) / 0.1
        assert_allclose(risk_and_slope(c)[1], secant, rtol=0.02, atol=1e-3)


def test_a_wide_fit_has_its_covariance_and_its_exact_fits():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(16), rng.normal(size=(16, 39))])
    weights, k = np.arange(16) % 3, rng.uniform(1, 5, 38)

    @jax.jit
    def fit(y):
        head = Estimator("head", base=Penalised(k))
        return jr.explain(X, y, head, weights=weights, unpenalized=2)[1]

    found, gram = fit(rng.normal(size=16)), X.T * weights @ X
    unscaled = np.linalg.inv(gram + np.diag(np.pad(k, (2, 0))))
    assert_allclose(found.covariance, found.variance * unscaled, atol=1e-12)
    assert_allclose(found.dof, weights.sum() - np.trace(unscaled @ gram))
    y = rng.normal(size=16)
    assert_allclose(*(fit(np.append(y[:-2], [far, 0])).coef for far in (1e3, 1e150)))
    for y in np.zeros(16), 3 + X[:, 1], np.where(np.arange(16) == 1, 50.0, 3):
        assert fit(y).status == Status.EXACT_FIT
        assert_allclose(fit(y).coef[2:], 0, atol=1e-12)
