"""Estimators under the linear restrictions Rβ = r: restricted, pretest and positive-part Stein.

Each is b_R + share · (b − b_R), where b is the base's estimate and b_R the restricted one. They
differ in the share, which is a function of the Wald statistic.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import betainc, gammaincc
from numpy.typing import ArrayLike

from jaxridge.engine.decompositions import triangular_root
from jaxridge.engine.linalg import dot, total
from jaxridge.estimators.canonical import Canonical
from jaxridge.estimators.catalogue import OneEstimator, resolve
from jaxridge.estimators.estimator import Estimator

Share = Callable[[Array, int, Array], Any]  # of W, the restrictions' number and the variance's dof


@dataclasses.dataclass(frozen=True, eq=False)
class Restrictions:
    """The `coef` of an estimator under Rβ = r."""

    R: np.ndarray
    r: np.ndarray
    share: Share

    @property
    def depends_on_units(self) -> bool:
        """False if they only say that some coefficients are zero."""
        return bool(self.r.any() or self.R.any(axis=0).sum() > len(self.R))

    def __call__(self, c: Canonical) -> Array:
        """b_R = b − CR'(RCR')⁻¹(Rb − r), and W = (Rb − r)'(RCR')⁻¹(Rb − r)."""
        if self.R.shape[1] != c.p:
            raise ValueError(f"R needs a column for each of {c.p} slopes, not {self.R.shape[1]}")
        R, r, back = (
            jnp.asarray(x, c.coef.dtype) for x in (self.R, self.r, np.linalg.pinv(self.R))
        )
        b, spread = c.estimate(jnp.ones_like(c.coef)), dot(c.covariance, R.T)
        _, root_inverse = triangular_root(dot(R, spread))
        gap = dot(dot(R, b) - r, root_inverse)
        b_R = b - dot(spread, dot(root_inverse, gap))
        b_R -= dot(back, dot(R, b_R) - r)  # only rounding, so that a zero is exact
        return b_R + self.share(total(gap**2), len(R), c.covariance_dof) * (b - b_R)


def restricted(
    R: ArrayLike, r: ArrayLike = 0.0, of: OneEstimator = "OLS", name: str | None = None
) -> Estimator:
    """The estimate nearest the base's that has Rβ = r, and then any shrinkage of the one `of`.

    R has a row for each restriction and a column for each slope.
    """
    return _estimator("restricted", R, r, of, name, _nothing)


def pretest(
    R: ArrayLike,
    r: ArrayLike = 0.0,
    of: OneEstimator = "OLS",
    name: str | None = None,
    level: float = 0.05,
) -> Estimator:
    """`restricted`, unless Wald's test rejects Rβ = r at this level (Bancroft, 1944)."""
    if not 0 < level < 1:
        raise ValueError(f"level is a share between 0 and 1, such as 0.05, not {level}")

    def rejects(wald: Array, count: int, dof: Array) -> Array:
        wald, dof = lax.stop_gradient((wald, dof))
        finite = jnp.where(jnp.isinf(dof), 1, dof)
        by_f = betainc(finite / 2, count / 2, finite / (finite + wald))
        return jnp.where(jnp.isinf(dof), gammaincc(count / 2, wald / 2), by_f) < level

    return _estimator("pretest", R, r, of, name, rejects)


def stein(
    R: ArrayLike, r: ArrayLike = 0.0, of: OneEstimator = "OLS", name: str | None = None
) -> Estimator:
    """The positive-part Stein estimator toward `restricted`, for three restrictions or more."""
    if (count := len(np.atleast_2d(R))) < 3:
        raise ValueError(f"Stein's estimator needs at least 3 restrictions, not {count}")
    return _estimator("Stein", R, r, of, name, _positive_part)


def _nothing(wald: Array, count: int, dof: Array) -> float:
    return 0.0


def _positive_part(wald: Array, count: int, dof: Array) -> Array:
    constant = (count - 2) / (1 + 2 / dof)
    return 1 - constant / jnp.maximum(wald, constant)


def _estimator(
    kind: str, R: Any, r: Any, of: OneEstimator, name: str | None, share: Share
) -> Estimator:
    R, r, (rules,) = np.array(R, float, ndmin=2), np.array(r, float), resolve([of])
    if R.ndim > 2 or r.shape not in ((), (len(R),)):
        raise ValueError(
            f"R must be a matrix, and r have an entry for each row: {R.shape, r.shape}"
        )
    if not (R.size and np.isfinite(R.sum() + r.sum()) and np.linalg.matrix_rank(R) == len(R)):
        raise ValueError("the restrictions must be finite, and none may follow from the others")
    if rules.coef is not None:
        raise ValueError(f"{rules.name!r} has a `coef` already, which this would replace")
    return dataclasses.replace(
        rules,
        name=name or f"{kind} {rules.name}",
        coef=Restrictions(R, r, share),
        about=f"the {kind} form of {rules.name}, under {len(R)} linear restrictions",
    )
