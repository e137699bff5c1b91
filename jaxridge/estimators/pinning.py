"""An estimator's rules as pytrees, so that what they compute tells compiled programs apart."""

import contextlib
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxridge.bases.base import Frame, Options
from jaxridge.bases.rows import Rows
from jaxridge.engine.basis import Basis
from jaxridge.engine.pytrees import STATIC, pytree
from jaxridge.engine.tracing import Traced, trace
from jaxridge.estimators.canonical import Canonical
from jaxridge.estimators.catalogue import is_built_in, resolve
from jaxridge.estimators.estimator import Estimator, Shrinkage


@pytree
@dataclasses.dataclass(frozen=True)
class PinnedRule:
    """k, q and the factors of one estimator: the catalogue's by name, any other's traced."""

    name: str | None = dataclasses.field(metadata=STATIC)
    reads_rows: bool = dataclasses.field(metadata=STATIC)
    traced: Traced | None = None
    fixed: dict[str, Any] | None = None  # as arguments, these change without a new compilation
    reads_covariance: bool = dataclasses.field(default=False, metadata=STATIC)

    def __call__(self, c: Canonical) -> Shrinkage:
        """As `Estimator.shrinkage`."""
        if self.traced is None:
            return resolve(str(self.name))[0].shrinkage(c)
        return self.traced(self.fixed, _part_of(c, self.reads_rows, self.reads_covariance))

    @property
    def takes_weights(self) -> bool:
        """False for a user's rule that might not expect weighted rows, or padding."""
        return self.traced is None or not self.reads_rows


def pin(estimator: Estimator, rows: Rows, options: Options) -> PinnedRule:
    """The estimator's rules as they compute now, for rows of this shape."""
    if is_built_in(estimator):
        return PinnedRule(estimator.name, getattr(estimator.k, "reads_rows", False))
    fixed = {
        part: np.asarray(value, rows.y.dtype)
        if np.isscalar(value)
        else jnp.asarray(value, rows.y.dtype)
        for part in ("k", "q")
        if not callable(value := getattr(estimator, part))
    }

    def shrinkage(fixed: dict[str, Any], c: Canonical) -> Shrinkage:
        return dataclasses.replace(estimator, **fixed).shrinkage(c)

    def reading(reads_rows: bool, reads_covariance: bool) -> PinnedRule:
        example = _part_of(_example_form(rows, options), reads_rows, reads_covariance)
        traced = trace(shrinkage, fixed, example)
        return PinnedRule(None, reads_rows, traced, fixed, reads_covariance)

    # Most rules need no rows, nor n as a Python number, and one program then serves every n.
    for parts in ((False, False), (False, True), (True, False)):
        with contextlib.suppress(Exception):  # a true error comes again
            return reading(*parts)
    return reading(True, True)


def _part_of(c: Canonical, rows: bool, covariance: bool) -> Canonical:
    c = c if rows else c.without_rows()
    return c if covariance else dataclasses.replace(c, frame=c.frame._replace(covariance=None))


def _example_form(rows: Rows, options: Options) -> Canonical:
    """The shapes of a canonical form, which are the same on every base."""

    def like(*shape: int) -> Any:
        return jax.ShapeDtypeStruct(shape, rows.y.dtype)

    n, p = rows.X.shape
    shrunken, basis = p - options.unpenalized, Basis(like(n, p), like(p, p), like(p, p))
    frame = Frame(basis, like(p), like(), like(), like(shrunken), like(n), like(n), rows.counts)
    frame = frame._replace(covariance=(like(p, p), like()))
    return Canonical(like(shrunken), like(shrunken), like(), frame, like(shrunken, shrunken))
