"""One data set, whose rows have weights."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxridge.engine.derivatives import is_differentiated
from jaxridge.engine.linalg import counted
from jaxridge.engine.median import quantile_size


class Rows(NamedTuple):
    """X (n, p) and y (n,), with how often each row counts: numbers, booleans, or None for once.

    An `offset` is a known part of the linear predictor, and `precisions` divide each row's
    dispersion, as a binomial share's trials do. Only a generalised linear base gets these.
    """

    X: Any
    y: Any
    counts: Any = None
    offset: Any = None
    precisions: Any = None

    @property
    def n(self) -> Any:
        """The number of rows, as the weights count them."""
        return len(self.y) if self.counts is None else jnp.sum(self.counts, dtype=self.y.dtype)

    def times(self, values: Array) -> Array:
        """Each row's values (n, ...) times its count."""
        return values if self.counts is None else counted(self.counts, values.T).T

    def plus_offset(self, values: Array) -> Array:
        """Each row's value, with any offset added."""
        return values if self.offset is None else values + self.offset

    def per_precision(self, dispersion: Any) -> Any:
        """Each row's own dispersion."""
        if self.precisions is None:
            return dispersion
        return dispersion / jnp.where(self.precisions > 0, self.precisions, 1)

    def written_out(self) -> "Rows":
        """With the precisions among the counts, as if each trial had a row."""
        if self.precisions is None:
            return self
        return self._replace(counts=self.times(self.precisions), precisions=None)

    def sum(self, values: Array) -> Array:
        """Σ over the rows."""
        return jnp.sum(self.times(values), axis=0)

    def mean(self, values: Array) -> Array:
        """Σ over the rows, ÷ n."""
        return self.sum(values) / self.n

    def median_size(self, values: Array) -> Array:
        """The median of |values| over the rows."""
        return quantile_size(values, self.counts, 0.5)

    def median(self, values: Array) -> Array:
        """The median over the rows."""
        # A value of zero has to count on one side, and wholly, or its derivative would be lost.
        sides = jnp.stack([jnp.where(values >= 0, values, 0), jnp.where(values < 0, values, 0)], -1)
        above, below = self.median_size(sides).T
        return (above - below).T

    def present(self) -> "Rows":
        """With zeros in each row of weight zero. A negative or infinite weight gives NaN.

        A derivative in such a weight needs the row's values, so then any usable ones stay.
        """
        if self.counts is None:
            return self
        counts, values = self.counts, (self.X, self.y, self.offset)
        keep, filler = counts, jnp.zeros((), self.y.dtype)
        if counts.dtype != bool:
            sizes = jnp.abs(jnp.column_stack(jax.tree.leaves(values)))
            is_usable = jnp.all(sizes < jnp.finfo(sizes.dtype).max ** 0.25, axis=1)
            is_valued = (counts == 0) & is_usable & is_differentiated(counts)
            keep = (counts > 0) & (counts < jnp.inf) | is_valued
            filler = jnp.where(counts == 0, filler, jnp.nan)
            counts = jnp.where(keep, counts, lax.stop_gradient(counts))
        X, y, offset = jax.tree.map(lambda x: jnp.where(keep, x.T, filler).T, values)
        return self._replace(X=X, y=y, counts=counts, offset=offset)


def as_rows(
    X: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None, offset: ArrayLike | None = None
) -> Rows:
    """The arguments as arrays of one floating type, with their shapes checked."""
    X, y = jnp.asarray(X), jnp.asarray(y)
    if X.ndim != 2 or y.shape != X.shape[:1] or X.size == 0:
        raise ValueError(f"X must have shape (n, p) and y shape (n,), not {X.shape} and {y.shape}")
    floating = [x.dtype for x in (X, y) if jnp.issubdtype(x.dtype, jnp.inexact)]
    dtype = jnp.promote_types(jnp.result_type(float, *floating), jnp.float32)
    if not jnp.issubdtype(dtype, jnp.floating):
        raise ValueError(f"X and y must be real, not {dtype}")
    counts = None if weights is None else jnp.asarray(weights)
    if counts is not None and (counts.shape != y.shape or jnp.iscomplexobj(counts)):
        raise ValueError(f"weights must be real, with y's shape {y.shape}, not {counts.shape}")
    if counts is not None and counts.dtype != bool:
        counts = counts.astype(dtype)
    known = None if offset is None else jnp.asarray(offset, dtype)
    if known is not None and known.shape != y.shape:
        raise ValueError(f"offset must have y's shape {y.shape}, not {known.shape}")
    return Rows(X.astype(dtype), y.astype(dtype), counts, known)
