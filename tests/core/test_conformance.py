"""Every base, with weights, under `jit`, `vmap` and `grad`.

Each case compiles for seconds. So by default each base runs two, chosen so that every order meets
every kind of batch somewhere; `JAXRIDGE_CONFORMANCE=full` runs the whole cross.
"""

import dataclasses
import itertools
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxridge as jr

pytestmark = pytest.mark.usefixtures("x64")


@dataclasses.dataclass(frozen=True)
class Cauchy(jr.Loss):
    widths: np.ndarray

    def weight(self, u):
        return 1 / (1 + (u / jnp.sum(self.widths)) ** 2)


def light_ridge(X, y):
    return jnp.linalg.solve(X.T @ X + 0.1 * jnp.eye(X.shape[1]), X.T @ y)


BASES = {
    "least squares": jr.LeastSquares(),
    "Huber": jr.Huber(),
    "own loss": Cauchy(np.array([1.0, 1.4]), scale="proposal2"),
    "MM": jr.MM(),
    "penalised": jr.Penalised(),
    "adaptive": jr.Adaptive(),
    "function": light_ridge,
}
N, P, STEP = 24, 3, 1e-6
# Lanes are folded from 8 members on, and refilled from a few hundred at this shape.
BATCHES = list(itertools.product(["shared", "each"], [3, 620]))
ORDERS = list(itertools.permutations(["jit", "vmap", "grad"]))
CASES = list(itertools.product(BASES, ORDERS, BATCHES))
if os.environ.get("JAXRIDGE_CONFORMANCE") != "full":
    CASES = [
        (base, ORDERS[(2 * i + j) % 6], BATCHES[(i + j * 3) % 4])
        for i, base in enumerate(BASES)
        for j in (0, 1)
    ]
OPTIONS = {"unpenalized": 1, "standardize": True}


def estimator_on(base):
    return jr.Estimator("rule", lambda c: c.dof * c.variance / (c.n * c.coef**2), base=BASES[base])


def data(count, designs):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(designs, N, P))
    X[..., 0] = 1
    Y = X @ [1.0, 2, -1] + rng.normal(size=(count, N)) + 9 * (np.arange(N) == 5)
    weights = np.tile([1.0, 2, 0, 1, 3, 1], (designs, N // 6))
    weights[1:, 0] = 0
    X[:, 2], Y[:, 2] = np.nan, np.inf
    return X, Y, weights


@pytest.mark.parametrize("base", BASES)
def test_a_whole_weight_repeats_a_row_and_zero_leaves_it_out(base):
    (X,), Y, (weights,) = data(9, 1)
    rows, estimator = np.repeat(np.arange(N), weights.astype(int)), estimator_on(base)
    weighted = jr.explain_batch(X, Y, estimator, weights=weights, **OPTIONS)
    ones = np.full(len(rows), 1 - 1e-15)  # not a mask, so that one program serves both
    solution, fit = jr.explain_batch(X[rows], Y[:, rows], estimator, weights=ones, **OPTIONS)
    assert (solution.status == jr.Status.OK).all()
    spoilt = np.where(np.arange(N) == 0, np.nan, Y)
    failed = jr.explain_batch(X, spoilt, estimator, weights=weights, **OPTIONS)[0]
    assert (failed.status == jr.Status.NON_FINITE).all() and np.isnan(failed.coef).all()
    found = weighted[0], weighted[1]._replace(weights=weighted[1].weights[:, rows], iterations=0)
    for one, other in zip(*map(jax.tree.leaves, (found, (solution, fit._replace(iterations=0))))):  # noqa: B905
        assert_allclose(one, other, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    "base, order, batch", CASES, ids=lambda x: x if isinstance(x, str) else "-".join(map(str, x))
)
def test_values_and_gradients(base, order, batch):
    (kind, count), estimator = batch, estimator_on(base)
    if base == "penalised":  # the search for k has no derivative, and would take most of the time
        estimator = estimator.on(jr.Penalised(k=2.0))
    count = {"MM": min(count, 130), "adaptive": min(count, 200)}.get(base, count)  # more lanes each
    X, Y, weights = data(count, 1 if kind == "shared" else count)
    axis = None if kind == "shared" else 0
    X, weights = (X[0], weights[0]) if axis is None else (X, weights)

    def function(X, y, weights):
        slope = jr.solve(X, y, estimator, weights=weights, **OPTIONS).coef[1]
        return slope, slope

    def with_sum(inner):
        return lambda *args: (jnp.sum((found := inner(*args))[0]), found[1])

    for name in reversed(order):
        function = {
            "jit": jax.jit,
            "vmap": lambda f: jax.vmap(f, (axis, 0, axis)),
            "grad": lambda f: jax.grad(with_sum(f), (0, 1, 2), has_aux=True),
        }[name](function)
    gradients, slopes = function(X, Y, weights)

    def by_the_host(X, Y, weights):
        return jr.solve_batch(X, Y, estimator, weights=weights, **OPTIONS).coef[:, 1]

    rng, point = np.random.default_rng(1), (X, Y, weights * (1 - 1e-15))
    assert_allclose(slopes, by_the_host(*point), rtol=1e-6)
    movable = (weights > 0)[..., None] * [0, 1, 1], weights > 0, weights > 0
    for place, gradient in enumerate(gradients):
        direction = rng.normal(size=point[place].shape) * movable[place]
        up, down = (
            by_the_host(*point[:place], point[place] + step * direction, *point[place + 1 :])
            for step in (STEP, -STEP)
        )
        expected, found = (up - down) / (2 * STEP), np.asarray(gradient) * direction
        if found.ndim == X.ndim - (axis is not None) - (place > 0):  # summed over the members
            expected = expected.sum(keepdims=True)
        # Among hundreds of members, a step may cross one of the estimator's corners.
        close = np.isclose(found.reshape(len(expected), -1).sum(1), expected, rtol=1e-4, atol=1e-5)
        assert np.isfinite(found).all() and close.mean() > 0.99
