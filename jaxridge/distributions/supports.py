"""The values that a response can take."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxridge.distributions.links import Identity, Link, Log, Logit


class Support(NamedTuple):
    """A range of values. Its `link` stretches that range over the whole line."""

    words: str
    link: Link
    has_ends: bool = False  # whether y can equal a limit of the range, which a mean cannot
    is_discrete: bool = False

    @property
    def is_share(self) -> bool:
        """Whether y lies between 0 and 1."""
        return self.link.limits[1] == 1

    @property
    def ends(self) -> list[float]:
        """The values of y that only an infinite η has for its mean."""
        return [end for end in self.link.limits if self.has_ends and np.isfinite(end)]

    def contains(self, y: Any) -> Any:
        """Whether y is in the range, whole or not."""
        low, high = self.link.limits
        return (y >= low) & (y <= high) if self.has_ends else (y > low) & (y < high)

    def inside(self, mean: Array) -> Array:
        """The mean, moved off the limits by a rounding error; NaN beyond them."""
        (low, high), kind = self.link.limits, jnp.finfo(mean.dtype)
        if low == -np.inf:
            return mean
        least, most = kind.tiny**0.5, high * (1 - kind.eps)
        moved = jnp.where(mean < least, least, jnp.where(mean > most, most, mean))
        return jnp.where((mean < low) | (mean > high), jnp.nan, moved)

    def stretched(self, y: Array, mean: Any) -> Array:
        """y through the support's link, kept finite at the ends. `mean` is that of all y."""
        if not self.has_ends:
            return self.link.predictor(y)
        # Least squares on ±2 is Newton's first step from zero in a logistic regression.
        return 4 * y - 2 if self.is_share else jnp.log(y + jnp.minimum(mean, 1) / 2)

    def inflated(self, mean: Array, outlier: Array, inflation: Array) -> Array:
        """The mean from which a study draws each row."""
        return mean if self.is_share else mean * (1 + outlier * inflation)

    def contaminated(self, y: Array, outlier: Array, shift: Array) -> Array:
        """A study's y, in whose outliers a share is flipped and an amount shifted."""
        if self.is_share:
            return jnp.where(outlier, self.inside(1 - y) if not self.has_ends else 1 - y, y)
        return y + outlier * (jnp.round(shift) if self.is_discrete else shift)


SUPPORTS = {
    "real": Support("a finite number", Identity()),
    "positive": Support("above 0", Log()),
    "unit": Support("above 0 and below 1; 'quasibinomial' takes 0 and 1 too", Logit()),
    "counts": Support(
        "a whole number from 0 up; for a rate, use 'quasipoisson', or give its count and an offset",
        Log(),
        has_ends=True,
        is_discrete=True,
    ),
    "binary": Support(
        "0 or 1, or a share of whole trials as in cbind(successes, failures); for other shares, "
        "use 'quasibinomial'",
        Logit(),
        has_ends=True,
        is_discrete=True,
    ),
}
RATES = Support("at least 0", Log(), has_ends=True)
SHARES = Support("from 0 to 1", Logit(), has_ends=True)
