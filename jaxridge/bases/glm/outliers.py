"""How likely each row is to be sound, where some labels are wrong or some amounts inflated."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxridge.distributions.amounts import Gamma
from jaxridge.distributions.binomial import Binomial
from jaxridge.distributions.counts import NegativeBinomial
from jaxridge.distributions.distribution import Distribution
from jaxridge.distributions.tails import log_probability
from jaxridge.engine.folds import row_sum

INFLATION = 3  # an outlier's law has this scale, in sums of the row's mean and the typical one
LEAST_DISPERSION, MOST_DISPERSION = 1e-8, 100
# The odds of a wrong response are held below their share, or a poor model's misfits would go too.
FEW, DOUBT, LABEL_DOUBT = 0.15, 0.5, 0.1


def soundness(
    law: Distribution, y: Array, eta: Array, typical: Array, dispersion: Array, odds: Array
) -> tuple[Array, Array]:
    """The probability that each row follows the model, and y − μ where it does.

    `odds` are those of a wrong response, and `typical` is the η of a fit without predictors. Counts
    are judged as negative binomial, so that mere overdispersion makes no outliers.
    """
    mean, middle = law.mean(eta), y
    if isinstance(law, Binomial):  # A wrong label is a coin's toss.
        no, coin = law.mean(-eta), odds / 2
        ones, zeros = y * mean / (mean + coin), (1 - y) * no / (no + coin)
        return ones + zeros, (ones * no - zeros * mean) / (ones + zeros + jnp.finfo(y.dtype).tiny)
    if isinstance(law, Gamma):
        own = log_probability(1 / dispersion, y / (mean * dispersion)) - jnp.log(dispersion * y)
    else:
        own, middle = log_probability(y, mean, dispersion), y + 0.5
    scale = INFLATION * (mean + law.mean(typical))
    inflated = 2 * (middle / (scale + middle)) * (scale / (scale + middle)) / (scale + middle)
    good = jax.nn.sigmoid(own - jnp.log(odds * inflated + jnp.finfo(y.dtype).tiny))
    is_heeded = good > jnp.finfo(y.dtype).eps ** 2
    return jnp.where(is_heeded, good, 0), jnp.where(is_heeded, y - mean, 0)


def next_odds(law: Distribution, counts: Array, good: Array, odds: Array) -> Array:
    """A Newton step, in their logarithm, toward the odds that the wrong rows' share implies."""
    n, wrong = row_sum(jnp.positive, counts), FEW + row_sum(lambda c, g: c * (1 - g), counts, good)
    implied = wrong / ((1 + (LABEL_DOUBT if isinstance(law, Binomial) else DOUBT)) * n + 10)
    feedback = row_sum(lambda c, g: c * g * (1 - g), counts, good) / wrong
    return odds * jnp.exp(jnp.clip(jnp.log(implied / odds) / jnp.maximum(1 - feedback, 0.3), -1, 1))


def next_dispersion(
    law: Distribution, y: Array, weights: Array, eta: Array, dispersion: Array, leverage: Array
) -> Array:
    """A step toward that of the sound rows, which allows for what the fit has taken up."""
    if isinstance(law, Binomial):
        return dispersion
    y, eta = (jnp.where(weights > 0, x, 1) for x in (y, eta))
    mean = law.mean(eta)
    if isinstance(law, Gamma):
        slopes = (y / mean - 1) ** 2 / (1 - leverage) - dispersion
        information, least = jnp.ones_like(mean), jnp.full_like(dispersion, LEAST_DISPERSION)
    else:
        share = mean / (1 + dispersion * mean)
        slopes = NegativeBinomial().dispersion_score(y, eta, dispersion, share)
        slopes, information = (
            slopes + leverage * share / 2,
            share**2 / (2 + 2 * dispersion / (1 + mean)),
        )
        least = 0.01 * row_sum(jnp.positive, weights) / row_sum(jnp.multiply, weights, mean + 1)
    step = row_sum(jnp.multiply, weights, slopes) / row_sum(jnp.multiply, weights, information)
    return jnp.clip(
        dispersion + step,
        jnp.maximum(dispersion / 3, least),
        jnp.minimum(3 * dispersion, MOST_DISPERSION),
    )
