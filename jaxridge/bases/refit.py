"""The fit without a penalty to the rows that a robust fit keeps, with errors for any variance."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxridge.bases.base import Base, BaseResult, MFit, Options
from jaxridge.bases.firth import finite_likelihood
from jaxridge.bases.least_squares import LeastSquares
from jaxridge.bases.levels import Levels, levels_of
from jaxridge.bases.likelihood import dispersion_curvature
from jaxridge.bases.response import is_present, screened, units_of
from jaxridge.bases.rows import Rows
from jaxridge.bases.sandwich import Residuals, residuals_of, row_variances, sandwich
from jaxridge.distributions.catalogue import NORMAL
from jaxridge.distributions.checks import checked
from jaxridge.distributions.distribution import Distribution
from jaxridge.engine.linalg import dot
from jaxridge.engine.pytrees import pytree


@pytree
@dataclasses.dataclass(frozen=True)
class Refit(Base):
    """The unshrunk fit that follows a `first` one: a base, or the robust weights that it found.

    Its own weights are 1 where those are above 0.
    """

    first: Any
    distribution: Distribution = dataclasses.field(default=NORMAL, kw_only=True, repr=False)

    @property
    def is_linear(self) -> bool:  # type: ignore[override]
        """As the distribution is."""
        return self.distribution.is_linear

    def fit(self, rows: Rows, options: Options) -> BaseResult:
        """Run the first fit, unless its weights are given, and then maximum likelihood."""
        if isinstance(self.first, Base):
            kept = self.first.fit(rows, options).fit.weights > 0
        else:
            kept = self.first[: len(rows.y)] > 0  # which may be padded further
        levels = levels_of(rows, options, kept)
        kept |= levels.recalled(rows, kept)
        if self.is_linear:
            return with_errors(rows, levels, *least_squares_on(rows, options, kept))
        return self._generalised(rows, options, levels, kept)

    def under(self, distribution: Distribution) -> Base:
        """The same fit."""
        first = self.first.under(distribution) if isinstance(self.first, Base) else self.first
        return Refit(first, distribution=distribution)

    def pinned(self, rows: Rows) -> Base:
        """With a user's density and link traced."""
        return self.under(checked(self.distribution, rows.y.dtype))

    def after(self, weights: Any) -> Base:
        """Nothing else of the first fit matters."""
        return Refit(weights, distribution=self.distribution)

    def _generalised(self, rows: Rows, options: Options, levels: Levels, kept: Array) -> BaseResult:
        """The sandwich of the last weighted least squares step."""
        distribution, kept = self.distribution, kept & is_present(rows)
        result = finite_likelihood(_among(rows, kept), options, distribution)
        eta, dispersion = rows.plus_offset(dot(rows.X, result.fit.coef)), result.fit.scale**2
        # A single label has no variance but the model's, nor can a few events show a smaller one.
        is_label = ((rows.y == 0) | (rows.y == 1)) & (rows.per_precision(1.0) == 1)
        are_labels = distribution.support.is_share & jnp.all(is_label | ~kept)
        dispersion = jnp.where(distribution.dispersion_is_factor & are_labels, 1, dispersion)
        by_row = rows.per_precision(dispersion)
        root = distribution.standardisation(eta, by_row)
        values = jnp.where(kept, distribution.score(rows.y, eta, by_row) / root, 0)
        working = Rows(jnp.where(kept[:, None], rows.X * root[:, None], 0), values, rows.counts)
        r_inverse = result.frame.basis.r_inverse * jnp.sqrt(distribution.factor(dispersion))
        dof = rows.sum(kept.astype(eta.dtype)) - len(r_inverse)
        pooled = jnp.where(dof > 0, rows.sum(values**2) / dof, 1)
        found = residuals_of(working, kept, r_inverse, values, pooled)
        variances, sources = row_variances(working, levels, found)
        if distribution.support.is_discrete:
            variances += kept * jnp.maximum(1 - found.local, 0)
        covariance = sandwich(working, found, jnp.where(are_labels, kept, variances))
        if distribution.dispersed and not distribution.is_exponential:
            # The estimate of the dispersion moves the coefficients too.
            covariance += _from_dispersion(_among(rows, kept), distribution, result.fit, r_inverse)
        is_known = are_labels | (dof <= 0)
        fit = result.fit._replace(
            covariance=covariance,
            dof=jnp.where(is_known, jnp.inf, dof),
            weights=kept.astype(eta.dtype),
        )
        noise = jnp.where(is_known, 0, sources.noise)
        return result._replace(fit=fit, sources=sources._replace(noise=noise))


def _from_dispersion(rows: Rows, distribution: Distribution, fit: MFit, r_inverse: Array) -> Array:
    """The covariance that the coefficients owe to an estimated dispersion."""
    rows = screened(rows, distribution, units_of(rows, distribution))[0]
    eta, dispersion = rows.plus_offset(dot(rows.X, fit.coef)), fit.scale**2
    shared, own = dispersion_curvature(rows, rows.X, distribution, eta, dispersion)
    shared = dot(shared, r_inverse)
    shift, own = dot(r_inverse, shared), -own - dot(shared, shared)
    return jnp.outer(shift, shift) / jnp.where(own > 0, own, jnp.inf)


def least_squares_on(rows: Rows, options: Options, kept: Array) -> tuple[BaseResult, Residuals]:
    """The fit to the kept rows, and what it says of all of them."""
    result = LeastSquares().fit(_among(rows, kept), options)
    values, basis = rows.y - dot(rows.X, result.fit.coef), result.frame.basis
    return result, residuals_of(rows, kept, basis.r_inverse, values, result.fit.variance)


def with_errors(
    rows: Rows, levels: Levels, result: BaseResult, found: Residuals, more: Any = 0
) -> BaseResult:
    """That fit with its sandwich, in which rejected rows may have `more` variance."""
    variances, sources = row_variances(rows, levels, found)
    covariance = sandwich(rows, found, variances + more)
    covariance += levels.rivalry(rows, found.kept, found.values)
    return result._replace(
        fit=result.fit._replace(covariance=covariance),
        frame=result.frame._replace(trust=found.kept.astype(variances.dtype)),
        sources=sources,
    )


def _among(rows: Rows, kept: Array) -> Rows:
    return rows._replace(counts=rows.times(kept)).present()
