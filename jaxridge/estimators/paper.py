"""The 13 estimators of Yasin et al. (2021). docs/methods.md marks what is reconstructed.

λ are the eigenvalues, c the canonical coefficients and v the base's variance.
"""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array

from jaxridge.bases.least_squares import LeastSquares
from jaxridge.engine.linalg import total
from jaxridge.estimators.canonical import Canonical, Spectrum, capped, computed_once
from jaxridge.estimators.estimator import Estimator, ridge
from jaxridge.estimators.means import arithmetic_mean, geometric_mean, harmonic_mean
from jaxridge.solvers.scalar import scalar_fixed_point

Rule = Callable[[Canonical], Array]


def hoerl_kennard(c: Canonical) -> Array:
    """v / max c²."""
    return c.variance / jnp.max(c.coef**2)


@computed_once
def hoerl_kennard_baldwin(c: Canonical) -> Array:
    """k₀ = p v / Σc²."""
    return capped(c, c.p * c.variance / total(c.coef**2))


def best_fit_q(c: Canonical, k: Array) -> Array:
    """Lipovetsky and Conklin's q, which fits y best: Σ λ²c²/(λ+k) ÷ Σ λ³c²/(λ+k)²."""
    factors, explained = ridge(c, k), c.eigenvalues * c.coef**2
    return _ratio_or_one(total(explained * factors), total(explained * factors**2))


def min_mse_q(c: Canonical | Spectrum, k: Array) -> Array:
    """Toker and Kaçıranlar's q, of least plug-in MSE: Σ λc²/(λ+k) ÷ Σ (vλ + λ²c²)/(λ+k)²."""
    factors, second_moment = ridge(c, k), c.variance / c.eigenvalues + c.coef**2
    return _ratio_or_one(total(c.coef**2 * factors), total(second_moment * factors**2))


@computed_once
def trme1_q(c: Canonical) -> Array:
    """The q of least plug-in MSE at k₀."""
    return min_mse_q(c, hoerl_kennard_baldwin(c))


@computed_once
def trme1_k(c: Canonical) -> Array:
    """Toker and Kaçıranlar's [q v Σλ + (q−1) Σλ²c²] ÷ Σλc² if that is positive, else k₀."""
    q, explained = trme1_q(c), c.eigenvalues * c.coef**2
    k = total(q * c.variance * c.eigenvalues + (q - 1) * c.eigenvalues * explained)
    return capped(c, jnp.where(k > 0, k / total(explained), hoerl_kennard_baldwin(c)))


@computed_once
def trme2_k(c: Canonical) -> Array:
    """The limit from k₀ of k ← harmonic mean of q v/c² + (q−1) λ, with q = max(1, q_mse(k))."""
    spectrum = Spectrum(c.eigenvalues, c.coef, c.variance)
    return scalar_fixed_point(_trme2_update, hoerl_kennard_baldwin(c), spectrum)


def _trme2_update(k: Array, c: Spectrum) -> Array:
    q, square = jnp.maximum(1, min_mse_q(c, k)), c.coef**2
    return capped(
        c, 1 / arithmetic_mean(square / (q * c.variance + (q - 1) * c.eigenvalues * square))
    )


def paper_weights(c: Canonical) -> Array:
    """V = λ / |c|."""
    return c.eigenvalues / jnp.abs(c.coef)


def modified(rule: Rule, mean: Callable[[Array], Array], weights: Rule = paper_weights) -> Rule:
    """The rule that takes a mean of V·k, where k is another rule's value and V are the weights."""
    return partial(_modified, rule, mean, weights)


def _modified(rule: Rule, mean: Callable[[Array], Array], weights: Rule, c: Canonical) -> Array:
    return mean(weights(c)) * rule(c)


def _trme1_q_at(c: Canonical, _: Array) -> Array:
    return trme1_q(c)


def _ratio_or_one(numerator: Array, denominator: Array) -> Array:
    """With all of c at zero, q has nothing to act on."""
    return jnp.where(denominator == 0, 1, numerator / jnp.where(denominator == 0, 1, denominator))


OLS = Estimator("OLS", base=LeastSquares(), about="least squares")
RR = Estimator("RR", hoerl_kennard, base=LeastSquares(), about="k = v / max c² (Hoerl and Kennard)")
TPR = Estimator(
    "TPR",
    hoerl_kennard,
    best_fit_q,
    LeastSquares(),
    about="RR's k with the best-fitting q (Lipovetsky and Conklin)",
)
M = Estimator("M", about="Huber's M-estimate, as MASS::rlm")
RME = Estimator("RME", hoerl_kennard_baldwin, about="k = p v / Σc² on the M fit")
TRME1 = Estimator("TRME1", trme1_k, _trme1_q_at, about="one step of Toker and Kaçıranlar's k and q")
TRME2 = Estimator("TRME2", trme2_k, min_mse_q, about="k and q iterated to a fixed point")
MTPM = tuple(
    Estimator(
        f"MTPM{3 * i + j + 1}",
        modified(rule, mean),
        best_fit_q,
        about=f"k = {mean.__name__.replace('_', ' ')} of λ/|c|, times TRME{i + 1}'s k",
    )
    for i, rule in enumerate((trme1_k, trme2_k))
    for j, mean in enumerate((arithmetic_mean, geometric_mean, harmonic_mean))
)

PAPER = (OLS, RR, TPR, M, RME, TRME1, TRME2, *MTPM)
PAPER_ESTIMATORS = tuple(estimator.name for estimator in PAPER)
