"""The MM fit: an S-estimate found from many starts, then an efficient bisquare step."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxridge.bases.base import Base, BaseResult, Options
from jaxridge.bases.irls import conclude_m_fit, differentiable, equations_of, irls
from jaxridge.bases.levels import levels_of
from jaxridge.bases.losses import Bisquare
from jaxridge.bases.refit import least_squares_on, with_errors
from jaxridge.bases.rows import Rows
from jaxridge.bases.scales import Known
from jaxridge.bases.starts import centrality, least_absolute
from jaxridge.bases.status import has_estimate
from jaxridge.bases.subsets import S_LOSS, best_subsets, s_scale
from jaxridge.engine.basis import scaled_basis
from jaxridge.engine.linalg import dot, root_or_zero
from jaxridge.engine.pytrees import pytree

FAR_ENTRY = 100  # times a column's typical size
TRUSTED = 0.25  # the robust weight above which a row is kept for the errors
REJECTING = 4.0  # the normal score of a prediction error that keeps any other row out
MARGIN = 0.25  # this share beyond it, a row might have come in, and so adds to the errors


@pytree
@dataclasses.dataclass(frozen=True)
class MM(Base):
    """Yohai's MM-estimator, as `robustbase::lmrob`. It resists leverage points too.

    It breaks down at a share of about (n − p) / 2n. Its weights also enter the canonical form. The
    same rows give the same fit, in any order.
    """

    c: Any = 4.685061

    def fit(self, rows: Rows, options: Options) -> BaseResult:
        """Iterate a few starts to S-estimates, and refine the one with the smallest scale."""
        remote = _remoteness(rows)
        # This basis stays well conditioned when remote rows lose their weight.
        basis = scaled_basis(rows.X, rows.counts, 1 / lax.stop_gradient(remote))
        q, on_basis = basis.q, rows._replace(X=basis.q)
        first = equations_of(rows, basis.amplification, S_LOSS, s_scale(on_basis))
        starts = _starts(*lax.stop_gradient((on_basis, centrality(rows))))
        finalists = jax.vmap(irls, (None, None, 0, 0))(q, first, *starts)
        best = jnp.argmin(jnp.nan_to_num(finalists.scale, nan=jnp.inf))
        s_fit = differentiable(q, first, jax.tree.map(lambda x: x[best], finalists))

        final = first._replace(loss=Bisquare(self.c), scale=Known(s_fit.scale))
        root = differentiable(q, final, irls(q, final, s_fit.coordinates, s_fit.scale))
        root = root._replace(converged=root.converged & s_fit.converged)
        result = conclude_m_fit(rows, options, basis, final, root, reliability=remote**-2)
        return _with_honest_errors(rows, options, result)


def _with_honest_errors(rows: Rows, options: Options, result: BaseResult) -> BaseResult:
    """The sandwich of least squares on the trusted rows, plus the square of the gap to that.

    The asymptotic one misses the search's choice among rival fits, which dominates where rows are
    few. At normal errors the gap is independent of least squares, so the variances add.
    """
    plain = _refit(rows, options, result.fit.weights > TRUSTED)
    gap = result.fit.coef - plain.fit.coef
    covariance = plain.fit.covariance + jnp.outer(gap, gap)
    fit = result.fit._replace(covariance=covariance, dof=plain.fit.dof)
    return result._replace(fit=fit, sources=plain.sources)


def _refit(rows: Rows, options: Options, kept: Array) -> BaseResult:
    """Rejecting good rows flatters a fit's errors. So a row comes back if the others predict it."""
    levels, p = levels_of(rows, options, kept), rows.X.shape[1]

    def readmit(kept: Array, _: None) -> tuple[Array, Any]:
        result, found = least_squares_on(rows, options, kept)
        # Student's t on ν degrees of freedom has about the normal score √(ν log(1 + t²/ν)).
        nu = 1 / (1 / result.fit.dof + found.unequal**2 * jnp.minimum(found.leverage, 1))
        squares = found.values**2 / (found.cautious * (1 + found.leverage))
        score = root_or_zero(nu * jnp.log1p(squares / nu))
        # Nearly any y is plausible at a remote x, so such a row stays out.
        is_near = found.leverage < 4 * levels.leverage + (3 * p + 20) / result.fit.dof
        excess = jnp.where(is_near & ~kept, score / REJECTING, jnp.inf)
        return kept | (excess < 1) | ~has_estimate(result.fit.status), (result, found, excess)

    rounds = lax.scan(readmit, kept | levels.recalled(rows, kept), length=3)[1]
    result, found, excess = jax.tree.map(lambda x: x[-1], rounds)
    nearly_in = jnp.clip(1 - (excess - 1) / MARGIN, 0, 1)
    more = jnp.where(nearly_in > 0, nearly_in * (found.values / (1 + found.leverage)) ** 2, 0)
    return with_errors(rows, levels, result, found, more)


def _starts(rows: Rows, central: Array) -> tuple[Array, Array]:
    """Coordinates and scales. With many categories, hardly a subset is clean in all of them, but
    least absolute deviations take the middle of each.
    """
    absolute = least_absolute(rows.X, rows.y, rows.times(central))
    return best_subsets(rows, absolute, rows.y - dot(rows.X, absolute))


def _remoteness(rows: Rows) -> Array:
    """For each row, the factor by which an entry is absurdly large for its column, or else 1."""
    sizes = jnp.abs(rows.X)
    logs = jnp.log(jnp.where(sizes == 0, 1, sizes))
    typical = jnp.exp(rows.sum(logs) / rows.sum((sizes != 0).astype(sizes.dtype)))
    return jnp.maximum(jnp.max(sizes / (FAR_ENTRY * typical), axis=1), 1)
