import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import LINE, D, collinear, responses, x
from numpy.testing import assert_allclose

from jaxridge import (
    CATALOGUE,
    Estimator,
    Huber,
    LeastSquares,
    Status,
    m_estimate,
    solve,
    succeeded,
)

pytestmark = pytest.mark.usefixtures("x64")

D_GRADIENT = [-0.09985196, -0.07488897, 0.07451887, -0.02496299, 0, 0.02496299, -0.07451887,
              0.07488897, 0.09985196, 0]  # fmt: skip
STEP = 1e-6


def slope(y, c=1.345):
    return m_estimate(LINE, y, Huber(c)).coef[1]


def central_difference(function, point, direction):
    return (function(point + STEP * direction) - function(point - STEP * direction)) / (2 * STEP)


def test_every_estimator_agrees_with_finite_differences():
    rng = np.random.default_rng(3)
    X = collinear(rng, 16, 3, 0.9)
    y = responses(rng, X, 1, share=0.1)[0]
    # NAME and NAME-M share their rule, and OLS, RR and TPR cover the least-squares base.
    names = {estimator.name for estimator in CATALOGUE}
    estimators = [e for e in CATALOGUE if f"{e.name}-M" not in names]

    def outputs(data):
        solution = solve(data[:, :3], data[:, 3], estimators)
        return jnp.column_stack([solution.coef, jnp.log1p(solution.k), solution.q])

    point = np.column_stack([X, y])
    derivative = jax.jit(lambda point, direction: jax.jvp(outputs, (point,), (direction,)))
    for moving in ([1, 1, 1, 0], [0, 0, 0, 1]):
        direction = rng.normal(size=point.shape) * moving
        expected = central_difference(lambda at: derivative(at, 0 * at)[0], point, direction)
        rows = zip(estimators, derivative(point, direction)[1], expected, strict=True)
        for estimator, found, wanted in rows:
            assert_allclose(found, wanted, rtol=1e-5, atol=1e-7, err_msg=estimator.name)


def test_the_gradient_includes_the_scale():
    assert_allclose(jax.grad(slope)(D), D_GRADIENT, atol=1e-8)
    assert_allclose(jax.jacfwd(slope)(D), D_GRADIENT, atol=1e-8)


def test_first_and_second_derivatives_in_data_constants_and_a_network():
    def loss(numbers):
        c, weights, dx, dy = numbers[0], numbers[1:3], numbers[3], numbers[4]
        network = Estimator(
            "net", lambda form: jnp.exp(jnp.tanh(form.coef**2) @ weights), base=Huber(c)
        )
        X, y = LINE + dx * np.sin(LINE), D + dy * np.cos(x)
        return jnp.sum(solve(X, y, network).coef ** 2) + jnp.sum(solve(X, y, "TRME2").coef)

    point = np.array([1.3, 0.5, -0.2, 0.01, 0.02])
    first = jax.jit(jax.value_and_grad(loss))
    for part, found in enumerate([first(point)[1], jax.jit(jax.hessian(loss))(point)]):
        expected = [central_difference(lambda at: first(at)[part], point, e) for e in np.eye(5)]  # noqa: B023
        assert_allclose(found, expected, rtol=1e-5, atol=1e-7)


def test_a_failed_member_can_be_masked_and_is_never_plausible():
    Y = np.array([D, 0 * D, np.where(x == 3, np.nan, D)])
    each = jax.jit(jax.vmap(jax.grad(slope)))(Y)
    assert_allclose(each[0], D_GRADIENT, atol=1e-8)
    assert np.isnan(each[1:]).all()

    @jax.jit
    @jax.grad
    def gradient(shared, used):
        X, Y, c, k = shared
        found = jax.vmap(lambda y: solve(X, y, Estimator("ridge", k, base=Huber(c))))(Y)
        return jnp.sum(jnp.where(used[found.status], found.coef[:, 1], 0))

    codes = np.arange(len(Status))
    masked = gradient((LINE, Y, 1.345, 1.0), codes == Status.OK)
    thrice = gradient((LINE, np.array([D] * 3), 1.345, 1.0), codes == Status.OK)
    for shared in (0, 2, 3):
        assert_allclose(masked[shared], thrice[shared] / 3, atol=1e-12)
    assert_allclose(masked[1], thrice[1] * np.array([[1], [0], [0]]), atol=1e-12)
    assert_allclose(gradient((LINE, Y, 1.345, 1.0), succeeded(codes))[2:], masked[2:])
    assert np.isnan(gradient((LINE, Y, 1.345, 1.0), codes >= 0)[2:]).all()


def test_a_fit_that_stopped_early_has_no_gradient(monkeypatch):
    monkeypatch.setattr("jaxridge.engine.fixed_point.STEP_LIMIT", 2)
    X, y = np.resize(LINE, (37, 2)), np.resize(D, 37)  # a shape that no other test compiles
    gradient, status = jax.grad(
        lambda y: ((m := m_estimate(X, y)).coef[1], m.status), has_aux=True
    )(y)
    assert status == Status.STEP_LIMIT
    assert np.isnan(gradient).all()


def test_ridge_at_the_identity():
    X, y = np.eye(10, 2), np.append([1, 2], np.sin(x[2:]))

    def found(X, k):
        return jnp.sum(solve(X, y, Estimator("ridge", lambda _: k, base=LeastSquares())).coef)

    def closed_form(X, k):
        return jnp.sum(jnp.linalg.solve(X.T @ X + k * jnp.eye(2), X.T @ y))

    value, (in_x, in_k) = jax.jit(jax.value_and_grad(found, (0, 1)))(X, 1.0)
    assert_allclose([value, in_k], [1.5, -0.75], rtol=1e-8)
    assert_allclose(in_x, jax.grad(closed_form)(X, 1.0), atol=1e-8)


def test_at_ties_a_derivative_is_right_or_nan():
    rng = np.random.default_rng(0)
    X = np.linalg.qr(rng.normal(size=(16, 3)))[0] @ np.linalg.cholesky(np.eye(3) + 2).T
    y, direction = X @ [3, -4, 1] + rng.normal(size=16), rng.normal(size=(16, 3))
    smooth, rough = ("RME", "TRME1"), ("RR", "TRME2", "MTPM1")

    @jax.jit
    def in_x(X):
        return jax.jvp(lambda X: solve(X, y, smooth + rough).coef, (X,), (direction,))

    expected = central_difference(lambda X: in_x(X)[0], X, direction)
    assert_allclose(in_x(X)[1][:2], expected[:2], rtol=1e-5)
    assert np.isnan(in_x(X)[1][2:]).all()

    in_y = jax.jit(lambda y: jax.jvp(lambda y: solve(X, y, "MTPM1").coef, (y,), (direction[:, 0],)))
    assert_allclose(
        in_y(y)[1], central_difference(lambda y: in_y(y)[0], y, direction[:, 0]), rtol=1e-5
    )
