import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from examples import D_COEF, LINE, D, collinear, plain_irls, responses, x
from numpy.testing import assert_allclose

from jaxridge import (
    PAPER_ESTIMATORS,
    Estimator,
    LeastSquares,
    Status,
    explain_batch,
    m_estimate,
    solve,
    solve_batch,
)

SOME = ("OLS", "M", "TRME2")


def hard_cells(count):
    """The paper's smallest n, largest p and largest ρ, with a new X for each cell."""
    rng = np.random.default_rng(7)
    for share in (0.1, 0.2, 0.3):
        for sigma in (0.1, 1, 2, 5):
            X = collinear(rng, 20, 10, 0.999)
            yield X, responses(rng, X, count, sigma, share)


def plain_trme2_k(X, coef, variance):
    eigenvalues, vectors = np.linalg.eigh(X.T @ X)
    square, v = (coef @ vectors) ** 2, variance[:, None]
    k = X.shape[1] * v / square.sum(1, keepdims=True)
    for _ in range(5000):
        shifted, previous = eigenvalues + k, k
        q = np.sum(eigenvalues * square / shifted, 1, keepdims=True) / np.sum(
            (v * eigenvalues + eigenvalues**2 * square) / shifted**2, 1, keepdims=True
        )
        each = np.maximum(q, 1) * v / square + (np.maximum(q, 1) - 1) * eigenvalues
        k = np.minimum(1 / np.mean(1 / each, 1, keepdims=True), 1e8 * eigenvalues[-1])
    return k[:, 0], np.abs(k / previous - 1)[:, 0] < 1e-12


def test_hard_cells_reach_the_root_of_plain_irls():
    same = []
    for X, Y in hard_cells(1000):
        fitted, scales, settled = plain_irls(X, Y, steps=3000)
        found = solve_batch(X, Y, SOME)
        assert (found.status == Status.OK)[settled].all()
        same += list((np.abs(found.coef[:, 1] @ X.T - fitted).max(1) < 1e-6 * scales)[settled])
    assert len(same) > 11_500
    assert np.mean(same) >= 0.999


def test_trme2_reaches_the_limit_of_its_plain_iteration():
    for X, Y in list(hard_cells(1000))[1::5]:
        found = solve_batch(X, Y, SOME)
        variance = found.mse[:, 1] / np.trace(np.linalg.inv(X.T @ X))
        k, settled = plain_trme2_k(X, found.coef[:300, 1], variance[:300])
        assert settled.mean() > 0.95
        assert_allclose(found.k[:300, 2][settled], k[settled], rtol=1e-6)


def test_float32_keeps_its_promise_on_hard_cells():
    fit = jax.jit(jax.vmap(m_estimate, (None, 0)))
    close, ok = [], []
    for X, Y in hard_cells(1000):
        X, Y = X.astype("float32"), Y.astype("float32")
        rough, exact = fit(X, Y), solve_batch(X, Y, SOME).coef[:, 1]
        good = np.asarray(rough.status == Status.OK)
        ok += list(good)
        close += list((np.abs((rough.coef - exact) @ X.T).max(1) < 0.05 * rough.scale)[good])
    assert np.mean(ok) > 0.9
    assert np.mean(close) >= 0.999


def test_float32_settles_where_the_coefficients_are_near_zero():
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(31, 1)), rng.standard_t(3, size=(1000, 31))
    found = jax.jit(jax.vmap(m_estimate, (None, 0)))(X.astype("float32"), Y.astype("float32"))
    assert (found.status == Status.OK).all()


def test_single_vmap_and_batch_agree(x64):
    rng = np.random.default_rng(1)
    X = collinear(rng, 30, 4, 0.99)
    Y = responses(rng, X, 700)
    batch = solve_batch(X, Y, PAPER_ESTIMATORS)
    assert batch.coef.shape == (700, 13, 4)
    for member in (0, 350, 699):
        for found, alone in zip(batch, solve(X, Y[member], PAPER_ESTIMATORS), strict=True):
            assert_allclose(found[member], alone, rtol=1e-8, atol=1e-10)

    designs = np.stack([X, X * 2])
    nested = jax.vmap(jax.vmap(lambda X, y: solve(X, y, "M"), (None, 0)))(
        designs, Y.reshape(2, -1, 30)
    )
    own = solve_batch(np.repeat(designs, 350, axis=0), Y, "M")
    expected = batch.coef[:, 3] / np.repeat([1, 2], 350)[:, None]
    assert_allclose(nested.coef.reshape(700, 4), expected, rtol=1e-8, atol=1e-10)
    assert_allclose(own.coef, expected, rtol=1e-8, atol=1e-10)


def test_a_bad_member_stays_alone_and_the_flag_is_left_off():
    found = solve_batch(LINE, [D, 0 * D, np.where(x == 3, np.nan, D)], "M")
    assert found.status.tolist() == [Status.OK, Status.EXACT_FIT, Status.NON_FINITE]
    assert found.coef.dtype == np.float64
    assert_allclose(found.coef[0], D_COEF, atol=1e-8)
    assert not jax.config.jax_enable_x64


def test_a_member_that_is_too_short_for_a_rule_that_reads_rows_stays_alone():
    rule = Estimator("mine", lambda c: c.residuals(np.ones(2)).var(), base=LeastSquares())
    weights = x < np.array([[99], [x[2]], [-99], [99]])
    solution, fit = explain_batch(LINE, [D] * 4, rule, weights=weights)
    assert solution.status.tolist() == [Status.OK, *[Status.TOO_FEW_ROWS] * 2, Status.OK]
    assert np.isnan(solution.coef[1:3]).all() and fit.weights.shape == weights.shape
    assert_allclose(solution.coef[[0, 3]], solve_batch(LINE, [D] * 2, rule).coef)


def test_shapes():
    assert solve_batch(LINE, np.empty((0, 10)), "OLS").coef.shape == (0, 2)
    for X, Y in [(LINE, D), (LINE, [D[:9]]), ([LINE] * 2, [D] * 3)]:
        with pytest.raises(ValueError, match="must have shape"):
            solve_batch(X, Y, "M")


def test_every_device_gets_work_unless_one_is_chosen():
    program = """
import jax, numpy as np, jaxridge.running.batch as batch
used, launch = set(), batch.launch
def watched(*args):
    result = launch(*args)
    used.update(result[0].coef.devices())
    return result
batch.launch = watched
Y = np.random.default_rng(0).normal(size=(90_000, 10))
coef = batch.solve_batch(np.ones((10, 1)), Y, "OLS").coef
assert np.allclose(coef[:, 0], Y.mean(1)) and used == set(jax.devices()), used
used.clear()
with jax.default_device(jax.devices()[1]):
    batch.solve_batch(np.ones((10, 1)), Y, "OLS")
assert used == {jax.devices()[1]}, used
"""
    devices = {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", program], env=os.environ | devices, check=True)


def test_concurrent_launches_with_own_designs_do_not_deadlock():
    program = """
import numpy as np, jaxridge
rng = np.random.default_rng(0)
X, Y = rng.normal(size=(2000, 30, 17)), rng.normal(size=(2000, 30))
for _ in range(10):
    assert jaxridge.succeeded(jaxridge.solve_batch(X, Y, "RR").status).all()
"""
    two_threads = os.environ | {"NPROC": "2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", program], env=two_threads, check=True, timeout=200)


def test_a_batch_can_be_sharded_over_devices():
    program = """
import jax, numpy as np, jaxridge
from jax.sharding import AxisType, NamedSharding, PartitionSpec
rng, split = np.random.default_rng(0), PartitionSpec("batch")
X, Y = rng.normal(size=(32, 10, 2)), rng.normal(size=(32, 10))
fit = jax.vmap(lambda X, y: jaxridge.solve(X, y, "RME").coef)
expected = jaxridge.solve_batch(X, Y, "RME").coef
explicit, auto = jax.make_mesh((2,), ("batch",)), jax.make_mesh((2,), ("batch",), (AxisType.Auto,))
by_hand = jax.shard_map(fit, mesh=explicit, in_specs=split, out_specs=split)
for function, mesh in ((fit, auto), (fit, explicit), (by_hand, explicit)):
    found = jax.jit(function)(*jax.device_put((X, Y), NamedSharding(mesh, split)))
    np.testing.assert_allclose(found, expected, atol=1e-8)
"""
    devices = {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu", "JAX_ENABLE_X64": "1"}
    subprocess.run([sys.executable, "-c", program], env=os.environ | devices, check=True)


def test_numpy_data_can_be_mapped_over_inside_jit(x64):
    Y = np.outer(np.arange(1, 11), D)
    found = jax.jit(lambda: jax.vmap(lambda y: solve(LINE, y, "M").coef)(Y))()
    assert_allclose(found, np.outer(np.arange(1, 11), D_COEF), atol=1e-7)
