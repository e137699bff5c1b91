"""Shrinkage families other than ridge, each on both bases.

A family gives the factor on each canonical coefficient. One with a second parameter d is built
from a number or from a rule `d(c, k)`.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxridge.engine.linalg import total
from jaxridge.estimators.canonical import Canonical
from jaxridge.estimators.comparators import kibria_lukman_terms, on_both_bases, summarised
from jaxridge.estimators.estimator import Estimator, Family, ridge
from jaxridge.estimators.paper import hoerl_kennard_baldwin

Parameter = float | Array | Callable[[Canonical, Array], Array]


def liu_type(d: Parameter) -> Family:
    """(λ − d) / (λ + k)."""
    return Family(_liu_type, d)


def ozkale_kaciranlar(d: Parameter) -> Family:
    """(λ + kd) / (λ + k). At k = 1 this is Liu's estimator."""
    return Family(_ozkale_kaciranlar, d)


def modified_ridge(d: Parameter) -> Family:
    """λ / (λ + k(1 + d))."""
    return Family(_modified_ridge, d)


def kibria_lukman(c: Canonical, k: Array) -> Array:
    """(λ − k) / (λ + k)."""
    return _liu_type(c, k, k)


def dawoud_kibria(d: Parameter) -> Family:
    """(λ − k(1 + d)) / (λ + k(1 + d))."""
    return Family(_dawoud_kibria, d)


def liu_type_d(c: Canonical, k: Array) -> Array:
    """The d of `liu_type` with the smallest plug-in MSE at this k."""
    weights = 1 / (c.eigenvalues + k) ** 2
    gain = total(weights * (c.variance - k * c.coef**2))
    return gain / total(weights * (c.variance / c.eigenvalues + c.coef**2))


def liu_d(c: Canonical, k: Array) -> Array:
    """The d of `ozkale_kaciranlar` with the smallest plug-in MSE at this k: Liu's d at k = 1."""
    return -liu_type_d(c, k) / k


def condition_number_k(c: Canonical) -> Array:
    """The smallest k that brings (λ₁ + k) / (λ_p + k) down to 100."""
    return jnp.maximum(0, (c.eigenvalues[0] - 100 * c.eigenvalues[-1]) / 99)


def _liu_type(c: Canonical, k: Array, d: Array) -> Array:
    return (c.eigenvalues - d) / (c.eigenvalues + k)


def _ozkale_kaciranlar(c: Canonical, k: Array, d: Array) -> Array:
    return _liu_type(c, k, -k * d)


def _modified_ridge(c: Canonical, k: Array, d: Array) -> Array:
    return ridge(c, k * (1 + d))


def _dawoud_kibria(c: Canonical, k: Array, d: Array) -> Array:
    return kibria_lukman(c, k * (1 + d))


FAMILIES = on_both_bases(
    Estimator(
        "Liu",
        k=1.0,
        family=ozkale_kaciranlar(liu_d),
        about="(λ+d)/(λ+1), d of least plug-in MSE; Liu (1993)",
    ),
    Estimator(
        "LiuType",
        k=condition_number_k,
        family=liu_type(liu_type_d),
        about="(λ−d)/(λ+k); Liu (2003). Our k = max(0, (λ₁−100λ_p)/99), d of least plug-in MSE",
    ),
    Estimator(
        "Ozkale",
        k=hoerl_kennard_baldwin,
        family=ozkale_kaciranlar(liu_d),
        about="(λ+kd)/(λ+k); Özkale and Kaçıranlar (2007). Our k of HKB, d of least plug-in MSE",
    ),
    Estimator(
        "MRT",
        k=hoerl_kennard_baldwin,
        family=modified_ridge(0.5),
        about="λ/(λ+k(1+d)); Lukman et al. (2019). Our k of HKB, d = 0.5",
    ),
    Estimator(
        "KL",
        k=summarised(kibria_lukman_terms, jnp.min),
        family=kibria_lukman,
        about="(λ−k)/(λ+k), k of KLMin; Kibria and Lukman (2020)",
    ),
    Estimator(
        "Dawoud",
        k=summarised(kibria_lukman_terms, jnp.min),
        family=dawoud_kibria(0.5),
        about="(λ−k(1+d))/(λ+k(1+d)); Dawoud and Kibria (2020). Our k of KLMin, d = 0.5",
    ),
)
