"""Least squares on the rows that a robust fit trusts, with errors that allow for unequal spread.

A fit that rejects good rows flatters its own errors, and most of all where rows are few. So each
rejected row is heard again, and stays out only if least squares on the others cannot explain it.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxridge.bases.base import Base, BaseResult, Options, Sources
from jaxridge.bases.cells import Cells, cells_of, nearby
from jaxridge.bases.least_squares import LeastSquares
from jaxridge.bases.rows import Rows
from jaxridge.bases.status import has_estimate
from jaxridge.engine.linalg import dot, root_or_zero
from jaxridge.engine.pytrees import pytree

TRUSTED = 0.25  # the robust weight above which a row needs no hearing
HEARINGS = 2
BAR = 4.0  # the normal score of a prediction error that keeps a row out
MARGIN = 0.25  # this far beyond the bar, a row might have come in, and so adds to the errors
UNEQUAL = 1.5  # times the pooled variance, above which a local variance starts to count as real


@pytree
@dataclasses.dataclass(frozen=True)
class Refit(Base):
    """The unshrunk fit that follows a `first` one: a base, or the robust weights that it found."""

    first: Any

    def fit(self, rows: Rows, options: Options) -> BaseResult:
        """Run the first fit, unless its weights are given, and then least squares."""
        if isinstance(self.first, Base):
            return refit(rows, options, self.first.fit(rows, options).fit.weights)
        return refit(rows, options, self.first[: len(rows.y)])  # which may be padded further

    def after(self, weights: Any) -> Base:
        """Nothing else of the first fit matters."""
        return Refit(weights)


class _Hearing(NamedTuple):
    """Least squares on the kept rows, and what it says of every row."""

    result: BaseResult
    kept: Array
    q: Array  # orthonormal over the kept rows
    residuals: Array
    leverage: Array
    local: Array  # the variance of the errors around the row, and at least the pooled one
    unequal: Array  # from 0, where that is like the pooled one, to 1
    excess: Array  # a rejected row's normal score, as a multiple of the bar


def refit(rows: Rows, options: Options, weights: Array) -> BaseResult:
    """The result, given robust weights from 0 to 1. Its own weights are 0 or 1."""
    cells, kept = cells_of(rows, options), weights > TRUSTED
    kept |= cells.recalled(rows, kept)

    def hear(kept: Array, _: None) -> tuple[Array, _Hearing]:
        heard = _hear(rows, options, cells, kept)
        return kept | (heard.excess < 1) | ~has_estimate(heard.result.fit.status), heard

    hearings = lax.scan(hear, kept, length=HEARINGS + 1)[1]
    return _with_errors(rows, cells, jax.tree.map(lambda x: x[-1], hearings))


def _hear(rows: Rows, options: Options, cells: Cells, kept: Array) -> _Hearing:
    result = LeastSquares().fit(rows._replace(counts=rows.times(kept)).present(), options)
    pooled, dof, p = result.fit.variance, result.fit.dof, rows.X.shape[1]
    q, residuals = dot(rows.X, result.frame.basis.r_inverse), rows.y - dot(rows.X, result.fit.coef)
    leverage = jnp.sum(q**2, axis=1)
    local = nearby(rows, q, jnp.where(kept, residuals**2 + leverage * pooled, 0))
    local = jnp.fmax(local, pooled) + jnp.finfo(q.dtype).tiny
    unequal = 1 - jnp.minimum(UNEQUAL * pooled / local, 1) ** 2
    # Student's t on ν degrees of freedom has about the normal score √(ν log(1 + t²/ν)).
    nu = 1 / (1 / dof + unequal**2 * jnp.minimum(leverage, 1))
    score = root_or_zero(nu * jnp.log1p(residuals**2 / (local * (1 + leverage) * nu)))
    # Nearly any y is plausible at a remote x, so the first fit's verdict on such a row stands.
    is_near = leverage < 4 * cells.leverage + (3 * p + 20) / dof
    excess = jnp.where(is_near & ~kept, score / BAR, jnp.inf)
    return _Hearing(result, kept, q, residuals, leverage, local, unequal, excess)


def _with_errors(rows: Rows, cells: Cells, heard: _Hearing) -> BaseResult:
    """A sandwich covariance. A row's residual shows 1 − h of its variance, and the pooled variance
    stands in for the rest, unless the spread around the row is clearly larger.
    """
    result, kept, q, residuals, leverage, local, unequal, excess = heard
    shown = jnp.maximum(1 - leverage, 1e-3)
    own = jnp.where(kept, shown ** (1 - unequal), 0)
    # The few rows of a wild level can understate its spread by much, and overstate it by little.
    caution = (1 + 3 * unequal * cells.leverage) / jnp.maximum(shown, 0.25) ** unequal
    nearly_in = jnp.clip(1 - (excess - 1) / MARGIN, 0, 1)
    variances = jnp.where(
        kept,
        caution * residuals**2 + (1 - own) * result.fit.variance,
        jnp.where(nearly_in > 0, nearly_in * (residuals / (1 + leverage)) ** 2, 0),
    )
    pulls = dot(q, result.frame.basis.r_inverse.T)
    covariance = dot(rows.times(variances) * pulls.T, pulls) + cells.doubt(rows, kept, residuals)
    counts = rows.times(jnp.ones_like(local))
    sources = Sources(
        pulls * root_or_zero(jnp.where(kept, counts * local, 0))[:, None],
        # The pooled part is a floor, which thins the lower tail: hence one more power of `own`.
        own**3 / (shown * jnp.where(counts > 0, counts, 1)),
    )
    return result._replace(
        fit=result.fit._replace(covariance=covariance),
        frame=result.frame._replace(trust=kept.astype(q.dtype)),
        sources=sources,
    )
