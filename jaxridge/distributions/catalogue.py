"""The built-in distributions, by name."""

from typing import Any

from jaxridge.distributions.amounts import Gamma, InverseGaussian
from jaxridge.distributions.beta import Beta
from jaxridge.distributions.binomial import Binomial, QuasiBinomial
from jaxridge.distributions.counts import NegativeBinomial, Poisson, QuasiPoisson
from jaxridge.distributions.distribution import Distribution
from jaxridge.distributions.links import as_link
from jaxridge.distributions.normal import Normal
from jaxridge.spelling import suggestion

NORMAL = Normal()
DISTRIBUTIONS: dict[str, Distribution] = {
    one.name: one
    for one in (
        NORMAL,
        Binomial(),
        Poisson(),
        NegativeBinomial(),
        Gamma(),
        InverseGaussian(),
        Beta(),
        QuasiPoisson(),
        QuasiBinomial(),
    )
}


def as_distribution(given: Any, link: Any = None) -> Distribution:
    """The distribution that a name stands for, with another link if one is given."""
    if not isinstance(given, Distribution):
        if not isinstance(given, str) or given not in DISTRIBUTIONS:
            advice = suggestion(given, DISTRIBUTIONS, f"choose from {', '.join(DISTRIBUTIONS)}")
            raise ValueError(f"unknown distribution {given!r}; {advice}")
        given = DISTRIBUTIONS[given]
    return (
        given if link is None or as_link(link) == given.link else given.replace(link=as_link(link))
    )
