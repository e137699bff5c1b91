"""The pieces that work across lanes, against NumPy, in their forms for a CPU and for a GPU."""

import jax
import numpy as np
import pytest
from examples import collinear
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from jaxridge import solve
from jaxridge.engine import kernels
from jaxridge.engine.basis import factorise
from jaxridge.engine.decompositions import inverse
from jaxridge.engine.median import middle_sizes, roughly_of_rank
from jaxridge.engine.products import products_of
from jaxridge.engine.unstable import float64

on_a_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="about the CPU's kernels")


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize("n, p, lanes", [(3, 1, 8), (23, 3, 11), (23, 3, 2), (20, 17, 8)])
def test_products(x64, n, p, lanes, own):
    rng = np.random.default_rng(0)
    designs = rng.normal(size=(lanes if own else 1, n, p))
    coef, v = rng.normal(size=(p, lanes)), rng.normal(size=(n, lanes))

    @jax.jit
    def compute(designs, coef, v):
        products = products_of(designs, lanes)
        return products.combine(coef), *products.project(v), products.gram(v)

    X = np.broadcast_to(designs, (lanes, n, p))
    expected = (
        np.einsum("lij,jl->il", X, coef),
        np.einsum("lij,il->jl", X, v),
        np.einsum("lij,lik,il->jkl", X, X, v),
    )
    for found, wanted in zip(compute(designs, coef, v), expected, strict=True):
        assert_allclose(found, wanted, atol=1e-12)


def test_many_factorisations_equal_householders_and_a_singular_one_stays_alone(x64):
    rng = np.random.default_rng(0)
    X = np.array([collinear(rng, 13, 4, 0.99999) for _ in range(50)]) * [1, 1e6, 1e-6, 1]
    X[7, :, 3] = X[7, :, 0]
    basis = jax.jit(jax.vmap(factorise))(X)
    singular = np.asarray(jax.vmap(lambda basis: basis.singular)(basis))
    assert np.flatnonzero(singular).tolist() == [7]
    q, r = np.linalg.qr(X[~singular])
    signs = np.sign(np.diagonal(r, axis1=1, axis2=2))
    assert_allclose(basis.q[~singular], q * signs[:, None], atol=1e-11)
    assert_allclose(basis.r[~singular], r * signs[..., None], rtol=1e-9)


def test_many_inverses_pivot(x64):
    matrices = np.random.default_rng(0).normal(size=(50, 5, 5))
    matrices[:, range(5), range(5)] = 0
    matrices[7, 2, 3] = np.nan
    found = np.asarray(jax.jit(jax.vmap(inverse))(matrices))
    assert np.isnan(found[7]).any()
    assert_allclose(np.delete(found, 7, 0), np.linalg.inv(np.delete(matrices, 7, 0)), atol=1e-10)


@jax.jit
def middle_rows(values):
    return *middle_sizes(values[:10], None, np.ones(9)), roughly_of_rank(values[:10], None, 5)


@given(arrays(float, (11, 9), elements=st.floats(allow_nan=False, allow_subnormal=False)))
def test_order_statistics_of_many_lanes(values):
    with float64():
        lower, upper, rough = map(np.asarray, middle_rows(values))
    ordered = np.sort(np.abs(values[:10]), axis=0)
    assert_array_equal([lower, upper], ordered[4:6])
    assert ((0.94 * upper <= rough) & (rough <= upper)).all()


@on_a_cpu
@pytest.mark.skipif(kernels.request_kernel is None, reason="not asked for")
@pytest.mark.parametrize(
    "estimator, law, x_axis",
    [("M", "normal", 0), ("MM", "normal", 0), ("adaptive", "normal", None), ("M", "poisson", None)],
)
def test_no_loop_of_a_batched_fit_falls_out_of_its_kernel(estimator, law, x_axis, monkeypatch):
    seen, allowed = [], kernels._ELEMENTWISE
    walk = kernels.equations_of
    monkeypatch.setattr(kernels, "equations_of", lambda jaxpr: seen.append(jaxpr) or walk(jaxpr))
    fit = jax.vmap(lambda X, y: solve(X, y, estimator, distribution=law), (x_axis, 0))
    jax.eval_shape(fit, np.ones((19, 3) if x_axis is None else (50, 19, 3)), np.ones((50, 19)))
    batched = [j for j in seen if any(v.aval.shape[-1:] >= (40,) for v in j.constvars)]
    assert len(batched) >= 3
    assert {e.primitive.name for jaxpr in batched for e in walk(jaxpr)} <= allowed


@on_a_cpu
def test_a_kernel_may_leave_an_input_unused():
    @jax.jit
    def program(x, unused):
        count = lambda _, pair: (pair[0] + 1, pair[1] * unused)  # noqa: E731
        return kernels.one_kernel(lambda: jax.lax.fori_loop(0, 3, count, (x, x))[0])

    assert_array_equal(program(np.arange(4.0), np.ones(4)), [3, 4, 5, 6])
