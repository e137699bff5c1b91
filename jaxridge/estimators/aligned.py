"""A rule for designs like the paper's, where β follows the leading eigenvectors."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxridge.bases.mm import MM
from jaxridge.engine.linalg import total
from jaxridge.estimators.canonical import Canonical, computed_once
from jaxridge.estimators.estimator import Estimator

# The prior variance of coordinate j is proportional to λ_j^power. Each power has these log-odds.
ALIGNMENTS = {0: 0.0, 1: 0.0, 6: 5.0}
SIGNALS = np.logspace(-1, 15, 33)  # E‖β‖², in units of v / Σλ
SIGNAL_DECAY = 0.25  # a signal's prior weight is signal^−decay
TRUSTED_DOF = 0.5  # a robust variance is worth about this share of the degrees of freedom


@computed_once
def posterior_factors(c: Canonical) -> Array:
    """The posterior mean's factor on each coefficient, averaged over a grid of normal priors."""
    share = c.eigenvalues / total(c.eigenvalues)
    profiles = jnp.stack([share**power for power in ALIGNMENTS], axis=1)
    gains = share[:, None] * profiles / jnp.sum(profiles, axis=0)
    signal_to_noise = gains[:, :, None] * SIGNALS.astype(share.dtype)

    # With the variance integrated out, the coefficients follow a multivariate t.
    z_squared, dof = c.eigenvalues * c.coef**2 / c.variance, TRUSTED_DOF * c.dof
    distance = jnp.sum(z_squared[:, None, None] / (1 + signal_to_noise), axis=0)
    deviance = jnp.sum(jnp.log1p(signal_to_noise), axis=0) + (dof + c.p) * jnp.log1p(distance / dof)
    log_prior = np.subtract.outer(list(ALIGNMENTS.values()), SIGNAL_DECAY * np.log(SIGNALS))
    posterior = jax.nn.softmax(log_prior.astype(share.dtype) - deviance / 2, axis=None)
    return jnp.sum(posterior * signal_to_noise / (1 + signal_to_noise), axis=(1, 2))


def equivalent_k(c: Canonical) -> Array:
    """Σ(1 − f) / Σ(f / λ): a summary of the factors f, which for ridge's is its k."""
    factors = posterior_factors(c)
    return jnp.maximum(total(1 - factors), 0) / total(factors / c.eigenvalues)


def _family(c: Canonical, _: Array) -> Array:
    return posterior_factors(c)


ALIGNED = Estimator(
    "aligned",
    equivalent_k,
    base=MM(),
    family=_family,
    about="for β near the first eigenvector: a posterior mean on the MM fit (this project's own)",
)
