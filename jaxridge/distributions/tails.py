"""Probabilities of a count with mean μ and variance μ + αμ². For α = None it is Poisson."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxridge.engine.derivatives import is_perturbed
from jaxridge.engine.folds import anywhere
from jaxridge.engine.kernels import repeat_while
from jaxridge.engine.series import row_by_row, truncated_exponential

MOST_TERMS = 5000
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188)  # exact to rounding from 15 up


def log_probability(y: Array, mean: Array, alpha: Any = None) -> Array:
    """log P(Y = y), for any real y ≥ 0, in Loader's form: large y and small α cost no digits."""
    some = jnp.where(y > 0, y, 1)
    constant = _stirling_error(some) + jnp.log(2 * jnp.pi * some) / 2
    if alpha is not None:
        constant += _stirling_error(1 / alpha) - _stirling_error(1 / alpha + some)
        constant += jnp.log1p(alpha * some) / 2
    return -_half_deviance(y, mean, alpha) - jnp.where(y > 0, constant, 0)


def _half_deviance(y: Array, mean: Array, alpha: Any = None) -> Array:
    """log P(Y = y) at the mean y, less that at `mean`."""
    some = jnp.where(y > 0, y, mean)
    if alpha is None:
        return y * _log_ratio(some, mean, some - mean) - (y - mean)
    own, spread = 1 + alpha * y, 1 + alpha * mean
    gain = y * _log_ratio(some * spread, mean * own, some - mean)
    return gain - _log_ratio(own, spread, alpha * (y - mean)) / alpha


@jax.custom_jvp
def poisson_tail(a: Array, mean: Array) -> tuple[Array, Array]:
    """`upper_tail` for a whole a, which is quicker to sum where it is small."""
    return row_by_row(_poisson_tail, a, mean)


def _poisson_tail(a: Array, mean: Array) -> tuple[Array, Array]:
    limit = jnp.finfo(a.dtype).maxexp // 3

    def summed() -> tuple[Array, Array]:
        small = jnp.minimum(mean, 2 * limit)  # beyond, the answers are 1 and 0 all the same
        total, last = truncated_exponential(small, jnp.where(a <= limit, a, 0))
        at_zero = jnp.exp(-small)
        return 1 - total * at_zero, last * at_zero * small

    return lax.cond(anywhere(a > limit), lambda: _upper_tail(a, mean, None), summed)


@poisson_tail.defjvp
def _poisson_tail_jvp(primals: Any, tangents: Any) -> Any:
    (a, mean), (tail, edge) = primals, poisson_tail(*primals)
    change = edge / mean * tangents[1]
    return (tail, edge), (change, change * (a - mean))


@jax.custom_jvp
def upper_tail(a: Array, mean: Array, alpha: Any) -> tuple[Array, Array]:
    """P(Y ≥ a) and a·P(Y = a), for a real a > 0."""
    return _upper_tail(a, mean, alpha)


@functools.partial(upper_tail.defjvp, symbolic_zeros=True)
def _upper_tail_jvp(primals: Any, tangents: Any) -> Any:
    """Slope by slope, since reverse mode cannot pass through the loop. That in μ is at hand."""
    (a, mean, alpha), (tail, edge) = primals, upper_tail(*primals)
    changes = [jnp.zeros_like(tail)] * 2
    for i, tangent in enumerate(tangents):
        if not is_perturbed(tangent):
            continue
        if i == 1:
            slopes = (
                edge / mean,
                edge / mean * (a - mean) / (1 if alpha is None else 1 + alpha * mean),
            )
        else:
            moved = (
                (lambda x: _upper_tail(x, mean, alpha))
                if i == 0
                else functools.partial(_upper_tail, a, mean)
            )
            _, slopes = jax.jvp(moved, (primals[i],), (jnp.ones_like(primals[i]),))
        changes = [change + slope * tangent for change, slope in zip(changes, slopes, strict=True)]
    return (tail, edge), tuple(changes)


def _upper_tail(a: Array, mean: Array, alpha: Any) -> tuple[Array, Array]:
    """The incomplete beta function of the tail that lies away from the mean."""
    edge = a * jnp.exp(log_probability(a, mean, alpha))
    alpha = 0 if alpha is None else alpha
    share = 1 / (1 + alpha * mean)
    is_upper = (a - mean) * share > 0.5
    upper = 1 / a, alpha * mean * share, mean * share, (a - mean) * share
    lower = alpha, share, a * share, (mean - a) * share
    ends = zip(upper, lower, strict=True)
    part = edge * _continued_fraction(*(jnp.where(is_upper, *pair) for pair in ends))
    return jnp.where(is_upper, part, 1 - part), edge


def _continued_fraction(u: Array, x: Array, z: Array, gap: Array) -> Array:
    """DiDonato and Morris's for I_x(a, b), in terms that stay finite as a or b grows without end.

    They are u = 1/a, z = bx and gap = a − (a + b)x.
    """

    def extend(state: Any) -> Any:
        n, (numerator, denominator, value), _ = state
        older, newer, before = [numerator, denominator], [value, 1], 1 / (1 + u * (2 * n - 1))
        for k in (n, n + 1, n + 2):
            rise, fall, after = 1 + u * (k - 1), k * (z - k * x) * before, 1 / (1 + u * (2 * k + 1))
            top = fall * before * rise * (x * rise + u * z)
            bottom = k + u * fall + (1 + u * k) * after * (gap + 1 + k * (2 - x))
            pairs = zip(newer, older, strict=True)
            older, newer, before = newer, [bottom * new + top * old for new, old in pairs], after
        scale = 1 / newer[1]
        scaled = older[0] * scale, older[1] * scale, newer[0] * scale
        return n + 3, scaled, anywhere(jnp.abs(scaled[2] - value) > tolerance * value)

    tolerance, first = jnp.finfo(z.dtype).eps ** 0.7, (1 + u) / (gap + 1)
    start = jnp.ones((), z.dtype), (0 * first, first, first), anywhere(first > 0)
    return repeat_while(lambda state: state[2] & (state[0] < MOST_TERMS), extend, start)[1][2]


def _log_ratio(top: Array, bottom: Array, difference: Array) -> Array:
    """log(top / bottom), to full precision near 1 too."""
    ratio = top / bottom
    is_near = jnp.abs(ratio - 1) < 0.5
    return jnp.log(ratio) + jnp.where(is_near, (difference / bottom - (ratio - 1)) / ratio, 0)


def _stirling_error(x: Array) -> Array:
    """log x! less Stirling's approximation."""
    small, inverse = jnp.minimum(x, 16), 1 / jnp.maximum(x, 14)
    exact = lax.lgamma(small + 1) - (small + 0.5) * jnp.log(small) + small
    series = inverse * sum(term * inverse ** (2 * k) for k, term in enumerate(_STIRLING))
    return jnp.where(x < 15, exact - 0.9189385332046728, series)  # log √2π
