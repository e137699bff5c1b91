"""Users' own losses, bases and vectors of k; and the kinds of call that once failed."""

import contextlib
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import R_FITS, collinear, r_case, responses
from numpy.testing import assert_allclose

import jaxridge as jr
from jaxridge import Estimator, LeastSquares, Status, solve, solve_batch

pytestmark = pytest.mark.usefixtures("x64")
X, y = r_case("stackloss")


def test_the_gradient_of_a_sum_over_a_batch_is_each_members_own():
    rng = np.random.default_rng(0)
    designs, Y = rng.normal(size=(2, 30, 3)), rng.normal(size=(2, 30))

    def loss(X, y):
        return jnp.sum(solve(X, y, "RME").coef ** 2)

    outer = jax.grad(lambda designs: jnp.sum(jax.vmap(loss)(designs, Y)))(designs)
    assert_allclose(outer, jax.vmap(jax.grad(loss))(designs, Y), atol=1e-12)


def test_tied_rows_share_the_medians_derivative():
    expected = R_FITS["stackloss"]["huber"]["coef"]
    assert_allclose(solve_batch(X, [y], "M", weights=np.full(21, 3)).coef[0], expected, atol=1e-6)
    rng = np.random.default_rng(0)
    design = collinear(rng, 20, 4, 0.5)
    Y = responses(rng, design, 200, share=0)
    once, often = (solve_batch(np.tile(design, (k, 1)), np.tile(Y, k), "M") for k in (1, 5))
    assert (often.status == Status.OK).all()
    assert_allclose(often.coef, once.coef, atol=1e-6)


def test_a_loss_is_known_by_what_it_computes():
    class Mine(jr.Loss):
        def weight(self, u):
            return jnp.minimum(1, corner / jnp.maximum(jnp.abs(u), corner))

    for corner in (1.345, 0.8):
        found, expected = (
            solve_batch(X, [y], Estimator("e", base=b)) for b in (Mine(), jr.Huber(corner))
        )
        assert_allclose(found.coef, expected.coef, atol=1e-6)


def test_a_rules_array_is_seen_even_where_jax_writes_it_into_the_program():
    mine = Estimator(
        "mine", k=lambda c: jnp.sum(table * c.eigenvalues[0] ** 0), base=LeastSquares()
    )
    with getattr(jax._src.config, "use_simplified_jaxpr_constants", contextlib.nullcontext)(True):
        for middle in (1.0, 2.0):
            table = np.where(np.arange(5000) == 2500, middle, 0)
            assert solve_batch(X, [y], mine).k == middle


def test_rules_that_differ_in_a_derivative_alone_are_told_apart():
    def slope_with(factor):
        @jax.custom_jvp
        def same(x):
            return x

        same.defjvps(lambda change, *_: factor * change)
        rule = Estimator("mine", k=lambda c: same(c.variance), base=LeastSquares())
        return jax.jvp(lambda y: solve(X, y, rule).k, (y,), (y,))[1]

    assert slope_with(3.0) == pytest.approx(3 * slope_with(1.0))


def test_a_loss_may_print(capsys):
    class Talkative(jr.Huber):
        def psi(self, u):
            jax.debug.print("largest {}", jnp.max(u))
            return super().psi(u)

    found = solve_batch(X, [y] * 9, Estimator("e", base=Talkative()))
    assert_allclose(found.coef[8], R_FITS["stackloss"]["huber"]["coef"], atol=1e-6)
    assert "largest" in capsys.readouterr().out


def test_a_batch_may_be_empty():
    found = jax.eval_shape(
        jax.vmap(lambda X, y: solve(X, y, ["TRME2", "MM"])), X[None][:0], y[None][:0]
    )
    assert found.coef.shape == (0, 2, 4)


@pytest.mark.parametrize("rows", [21, 4])
def test_ridge_at_a_given_k_needs_no_least_squares(rows):
    design = np.column_stack([X, X[:, 1], 0 * y])[:rows]
    found = solve_batch(design, [y[:rows]], Estimator("ridge", k=2.0, base=LeastSquares()))
    assert (found.status, found.k) == (Status.OK, 2)
    expected = np.linalg.solve(design.T @ design + 2 * np.eye(6), design.T @ y[:rows])
    assert_allclose(found.coef[0], expected, atol=1e-9)


def test_a_k_for_each_coordinate():
    found = solve(X, y, Estimator("GRR", k=lambda c: c.variance / c.coef**2, base=LeastSquares()))
    eigenvalues, vectors = np.linalg.eigh(X.T @ X)
    coef, (squares,), *_ = np.linalg.lstsq(X, y)
    ks = squares / 17 / (coef @ vectors) ** 2
    assert_allclose(found.coef, vectors @ (eigenvalues / (eigenvalues + ks) * (coef @ vectors)))
    assert found.k == pytest.approx(np.average(ks, weights=1 / (eigenvalues + ks)))


def test_a_rule_on_the_penalised_fit_adds_to_its_penalty_at_any_p():
    design = np.random.default_rng(0).normal(size=(21, 30))
    found = solve_batch(design, [y], Estimator("more", k=3.0, base=jr.Penalised(k=2.0, c=1e9)))
    assert found.k == 5
    assert_allclose(
        found.coef[0], np.linalg.solve(design.T @ design + 5 * np.eye(30), design.T @ y)
    )


def test_a_function_is_a_base_and_never_misreads_weights():
    def least_squares(X, y):
        return jnp.linalg.solve(X.T @ X, X.T @ y)

    def level(X, y):
        return jnp.zeros(4).at[0].set(jnp.median(y))

    rule = jr.COMPARATORS[2]
    assert_allclose(
        solve(X, y, rule.on(least_squares)).coef, solve(X, y, rule.name).coef, rtol=1e-6
    )
    weights, median = np.arange(21.0) % 4, Estimator("median", base=level)
    assert solve(X, y, median, weights=weights).status == Status.UNWEIGHTED
    repeated = np.median(np.repeat(y, weights.astype(int)))
    assert solve_batch(X, [y], median, weights=weights).coef[0, 0] == repeated
    for huge in (1e18, 1e308):  # whose sums overflow an integer, and a float
        with pytest.raises(ValueError, match="over the limit"):
            solve_batch(X, [y], median, weights=np.full(21, huge))


def test_a_rule_that_reads_the_rows_sees_neither_padding_nor_weights():
    def rule(c):
        return np.log(c.n) * jnp.mean(c.residuals(jnp.ones(c.p)) ** 2)

    weights = 1 + np.arange(21) % 2
    rows = np.repeat(np.arange(21), weights)
    found = solve_batch(X, [y], Estimator("mine", rule, base=LeastSquares()), weights=weights)
    assert found.k == pytest.approx(np.log(31) * np.linalg.lstsq(X[rows], y[rows])[1] / 31)


def test_bad_weights():
    assert solve(X, y, "OLS", weights=np.full(21, 0.1)).status == Status.TOO_FEW_ROWS
    assert solve(X, y, "OLS", weights=np.arange(21.0) - 1).status == Status.NON_FINITE
    with pytest.raises(ValueError, match="not negative, but one is -1"):
        solve_batch(X, [y], "M", weights=np.arange(21) - 1)
    with pytest.raises(ValueError, match="weights must"):
        solve(X, y, "M", weights=np.ones(20))


def test_the_catalogue_pickles():
    copies = pickle.loads(pickle.dumps(jr.CATALOGUE))
    assert [e.name for e in copies] == [e.name for e in jr.CATALOGUE]
    assert_allclose(solve(X, y, copies[7]).coef, solve(X, y, "MTPM1").coef)
