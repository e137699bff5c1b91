"""Every base, with weights, under `jit`, `vmap` and `grad`.

Each case compiles for seconds. So by default each base runs two, chosen so that every order meets
every kind of batch somewhere. `JAXRIDGE_CONFORMANCE=kinds` runs each base under each other kind of
distribution instead, as CI does, and `full` runs those and the whole cross of the linear model.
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
EXTENT = os.environ.get("JAXRIDGE_CONFORMANCE")
GENERALISED = list(
    itertools.product(
        ["least squares", "Huber", "penalised", "adaptive"],
        ["binomial", "poisson", "gamma", "quasibinomial"],
    )
)
LINEAR = [(base, "normal") for base in BASES]
# This one integrates over every row at every step, and takes half an hour.
KINDS = [fit for fit in GENERALISED if fit != ("penalised", "quasibinomial")]
FITS = {None: LINEAR, "kinds": KINDS, "full": LINEAR + GENERALISED}[EXTENT]
CASES = [
    (base, distribution, ORDERS[(2 * i + j) % 6], BATCHES[(i + i // 4 + j * 3) % 4])
    for i, (base, distribution) in enumerate(FITS)
    for j in range(1 + (distribution == "normal"))
]
if EXTENT == "full":
    CASES = [*itertools.product(BASES, ["normal"], ORDERS, BATCHES), *CASES[2 * len(LINEAR) :]]


def options_for(distribution):
    return {"unpenalized": 1, "standardize": True, "distribution": distribution}


def estimator_on(base):
    return jr.Estimator("rule", lambda c: c.dof * c.variance / (c.n * c.coef**2), base=BASES[base])


def data(count, designs, distribution):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(designs, N, P))
    X[..., 0] = 1
    Y = X @ [1.0, 2, -1] + rng.normal(size=(count, N)) + 9 * (np.arange(N) == 5)
    if distribution != "normal":
        mean = np.exp(X @ [0.3, 0.4, -0.2] + np.zeros_like(Y))
        Y = {
            "binomial": np.abs(np.arange(N) % 2 - (rng.random(Y.shape) < 0.1 * mean)),
            "poisson": rng.poisson(3 * mean),
            "gamma": mean * rng.gamma(4, 0.25, Y.shape),
            "quasibinomial": rng.beta(4 * mean, 4),
        }[distribution].astype(float)
    weights = np.tile([1.0, 2, 0, 1, 3, 1], (designs, N // 6))
    weights[1:, 0] = 0
    X[:, 2], Y[:, 2] = np.nan, np.inf
    return X, Y, weights


@pytest.mark.parametrize("base, distribution", FITS)
def test_a_whole_weight_repeats_a_row_and_zero_leaves_it_out(base, distribution):
    ((X,), Y, (weights,)), options = data(9, 1, distribution), options_for(distribution)
    rows, estimator = np.repeat(np.arange(N), weights.astype(int)), estimator_on(base)
    weighted = jr.explain_batch(X, Y, estimator, weights=weights, **options)
    ones = np.full(len(rows), 1 - 1e-15)  # not a mask, so that one program serves both
    solution, fit = jr.explain_batch(X[rows], Y[:, rows], estimator, weights=ones, **options)
    assert (solution.status == jr.Status.OK).all()
    spoilt = np.where(np.arange(N) == 0, np.nan, Y)
    failed = jr.explain_batch(X, spoilt, estimator, weights=weights, **options)[0]
    assert (failed.status == jr.Status.NON_FINITE).all() and np.isnan(failed.coef).all()
    found = weighted[0], weighted[1]._replace(weights=weighted[1].weights[:, rows], iterations=0)
    for one, other in zip(*map(jax.tree.leaves, (found, (solution, fit._replace(iterations=0))))):  # noqa: B905
        assert_allclose(one, other, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    "base, distribution, order, batch",
    CASES,
    ids=lambda x: x if isinstance(x, str) else "-".join(map(str, x)),
)
def test_values_and_gradients(base, distribution, order, batch):
    options = options_for(distribution)
    (kind, count), estimator = batch, estimator_on(base)
    if base == "penalised":  # the search for k has no derivative, and would take most of the time
        estimator = estimator.on(jr.Penalised(k=2.0))
    count = {"MM": min(count, 130), "adaptive": min(count, 200)}.get(base, count)  # more lanes each
    if (base, distribution) == ("penalised", "quasibinomial"):  # each step integrates every row
        count = min(count, 9)
    X, Y, weights = data(count, 1 if kind == "shared" else count, distribution)
    if distribution == "binomial":  # separated labels have no fit, and so no derivative
        unshared = np.broadcast_to(X, (count, N, P)), Y, np.broadcast_to(weights, Y.shape)
        status = jr.solve_batch(*unshared[:2], estimator, weights=unshared[2], **options).status
        X, Y, weights = (x[status == jr.Status.OK] for x in unshared)
    axis = None if kind == "shared" else 0
    X, weights = (X[0], weights[0]) if axis is None else (X, weights)

    def function(X, y, weights):
        slope = jr.solve(X, y, estimator, weights=weights, **options).coef[1]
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
        return jr.solve_batch(X, Y, estimator, weights=weights, **options).coef[:, 1]

    rng, point = np.random.default_rng(1), (X, Y, weights * (1 - 1e-15))
    assert_allclose(slopes, by_the_host(*point), rtol=1e-6)
    movable = (weights > 0)[..., None] * [0, 1, 1], weights > 0, weights > 0
    if distribution in ("binomial", "poisson"):  # whose y cannot move
        gradients, movable = (
            (gradients[0], 0 * gradients[1], gradients[2]),
            (movable[0], 0, movable[2]),
        )
    for place, gradient in enumerate(gradients):
        direction = rng.normal(size=point[place].shape) * movable[place]
        up, down = (
            by_the_host(*point[:place], point[place] + step * direction, *point[place + 1 :])
            for step in (STEP, -STEP)
        )
        expected, found = (up - down) / (2 * STEP), np.asarray(gradient) * direction
        slopes_nearby = [expected]
        if base == "adaptive" and place == 2:  # at a whole weight's corner, either side is right
            middle = by_the_host(*point)
            slopes_nearby += [(up - middle) / STEP, (middle - down) / STEP]
        if found.ndim == X.ndim - (axis is not None) - (place > 0):  # summed over the members
            slopes_nearby = [x.sum(keepdims=True) for x in slopes_nearby]
        # Among hundreds of members, a step may cross one of the estimator's corners.
        along = found.reshape(len(slopes_nearby[0]), -1).sum(1)
        close = np.isclose(along, slopes_nearby, rtol=1e-4, atol=1e-5).any(0)
        assert np.isfinite(found).all() and close.mean() > 0.99
