"""What a user's log density shows on a few means: whether it is one, and of which kind."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxridge.distributions import quadrature
from jaxridge.distributions.distribution import Distribution

MEANS = np.array([-1.0, 0.3, 1.5])  # through the support's link
DISPERSIONS = np.array([0.2, 0.5, 0.1])
SLACK = 0.02  # in the total probability, of which heavy tails put some beyond every node


def checked(distribution: Distribution, dtype: Any) -> Distribution:
    """The distribution, pinned. A user's is refused unless its probabilities sum to 1."""
    pinned = distribution.pinned(dtype)
    if not pinned.is_own or any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(pinned)):
        return pinned
    probed = pinned.replace(link=pinned.support.link)
    dispersions = DISPERSIONS if pinned.dispersed else np.ones(len(MEANS))
    with jax.core.eval_context():
        means, totals, misfits = map(
            np.asarray, _probe(probed, *np.array([MEANS, dispersions], dtype))
        )
    for mean, dispersion, total in zip(means, dispersions, totals, strict=True):
        if not abs(total - 1) < SLACK:
            found = f"its probabilities sum to {total:.3g}" if total > 0 else "it is NaN or zero"
            raise ValueError(
                f"the log_density of {pinned.name!r} is not a density on its support: at the mean "
                f"{mean:.3g} and the dispersion {dispersion:g}, {found}. It must include every "
                "constant, such as −log y!"
            )
    return pinned.replace(is_exponential=bool((misfits < jnp.finfo(dtype).eps ** 0.6).all()))


@jax.jit
def _probe(own: Distribution, eta: Array, dispersion: Array) -> tuple[Array, Array, Array]:
    """The means, the total probabilities, and how far the score is from a multiple of y − μ."""
    mean, weight = own.mean(eta), own.curvature(eta, dispersion)

    def misfit(y: Array) -> list[Array]:
        linear = weight * (y - mean) / own.link.slope(eta)
        return [jnp.abs(own.score(y, eta, dispersion) - linear) / jnp.sqrt(weight)]

    total, (gap,) = quadrature.expectation(
        own.support, lambda y: own.log_density(y, mean, dispersion), mean, misfit
    )
    return mean, total, gap
