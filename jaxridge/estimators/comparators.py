"""Rules for the ridge parameter from the wider literature, each on both bases.

In the formulas λ are the eigenvalues, c the canonical coefficients, v the base's variance and
h = v / c². † marks a formula that has not been checked against a source.
"""

import math
from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array

from jaxridge.bases.least_squares import LeastSquares
from jaxridge.bases.losses import Huber
from jaxridge.engine.linalg import total
from jaxridge.estimators.canonical import Canonical, reads_rows
from jaxridge.estimators.estimator import Estimator, ridge
from jaxridge.estimators.means import arithmetic_mean, geometric_mean, harmonic_mean
from jaxridge.estimators.paper import Rule, hoerl_kennard, hoerl_kennard_baldwin
from jaxridge.estimators.search import minimising_k

Summary = Callable[[Array], Array]


def on_both_bases(*estimators: Estimator) -> tuple[Estimator, ...]:
    """Each estimator on least squares under its own name, and on Huber's fit as `NAME-M`."""
    return tuple(
        estimator.on(base, estimator.name + suffix)
        for estimator in estimators
        for base, suffix in ((LeastSquares(), ""), (Huber(), "-M"))
    )


def quantile(level: float) -> Summary:
    """The summary that takes a quantile, interpolated as NumPy and R do by default."""
    return partial(_quantile, level)


def _quantile(level: float, values: Array) -> Array:
    # Counting ranks is many times faster than XLA's sort on so few values.
    index = jnp.arange(len(values))
    earlier_tie = (values == values[:, None]) & (index < index[:, None])
    ranks = jnp.sum((values < values[:, None]) | earlier_tie, axis=1)
    share, rank = math.modf(level * (len(values) - 1))
    below, above = (total(jnp.where(ranks == int(rank) + i, values, 0)) for i in (0, 1))
    return (1 - share) * below + share * above if share else below


def summarised(terms: Rule, summary: Summary) -> Rule:
    """The rule that reduces one candidate k for each coordinate to a single k."""
    return partial(_summary_of, terms, summary)


def _summary_of(terms: Rule, summary: Summary, c: Canonical) -> Array:
    return summary(terms(c))


def _power_of(terms: Rule, power: float, c: Canonical) -> Array:
    return terms(c) ** power


def thisted(c: Canonical) -> Array:
    """(p − 2) v / Σc², and no shrinkage below three predictors."""
    return max(c.p - 2, 0) * dwivedi_srivastava(c)


def dwivedi_srivastava(c: Canonical) -> Array:
    """v / Σc²."""
    return hoerl_kennard_baldwin(c) / c.p


def lawless_wang(c: Canonical) -> Array:
    """p v / Σλc²."""
    return c.p * c.variance / total(c.eigenvalues * c.coef**2)


def hocking_speed_lynn(c: Canonical) -> Array:
    """v Σ(λc)² / (Σλc²)²."""
    explained = total(c.eigenvalues * c.coef**2)
    return c.variance * total((c.eigenvalues * c.coef / explained) ** 2)


def khalaf_shukur(c: Canonical) -> Array:
    """λ₁v / ((n − p) v + λ₁ max c²)."""
    return jnp.min(muniz_terms(c))


def khalaf_mansson_shukur(c: Canonical) -> Array:
    """(v / max c²) λ₁ / Σ|c|."""
    return hoerl_kennard(c) * c.eigenvalues[0] / total(jnp.abs(c.coef))


def dorugade_kashid(c: Canonical) -> Array:
    """max(0, p v / Σc² − 1 / (n max VIF))."""
    return jnp.maximum(0, hoerl_kennard_baldwin(c) - 1 / (c.n * jnp.max(c.vif)))


def generalised_cross_validation(c: Canonical) -> Array:
    """The k that minimises RSS / (n − trace of the hat matrix)²."""

    def score(k: Array) -> Array:
        removed = k / (c.eigenvalues + k)
        squares = c.dof * c.variance + total(c.eigenvalues * (removed * c.coef) ** 2)
        return squares / (c.dof + total(removed)) ** 2

    return minimising_k(c, score)


@reads_rows
def leave_one_out(c: Canonical) -> Array:
    """The k that minimises the squared error in predicting each row from the others."""

    def score(k: Array) -> Array:
        factors = ridge(c, k)
        return jnp.sum(c.weights * (c.residuals(factors) / (1 - c.leverages(factors))) ** 2)

    return minimising_k(c, score)


def best_for_each_coordinate(c: Canonical) -> Array:
    """h = v / c²."""
    return c.variance / c.coef**2


def muniz_terms(c: Canonical) -> Array:
    """λ₁v / ((n − p) v + λ₁c²)."""
    return c.variance / (c.dof * c.variance / c.eigenvalues[0] + c.coef**2)


def alkhamisi_terms(c: Canonical) -> Array:
    """λv / ((n − p) v + λc²)."""
    return c.variance / (c.dof * c.variance / c.eigenvalues + c.coef**2)


def dorugade_terms(c: Canonical) -> Array:
    """2h / λ₁."""
    return 2 * best_for_each_coordinate(c) / c.eigenvalues[0]


def kibria_lukman_terms(c: Canonical) -> Array:
    """v / (2c² + v / λ)."""
    return c.variance / (2 * c.coef**2 + c.variance / c.eigenvalues)


_SUMMARIES: dict[str, tuple[str, Summary]] = {
    "AM": ("mean", arithmetic_mean),
    "GM": ("geometric mean", geometric_mean),
    "HM": ("harmonic mean", harmonic_mean),
    "Med": ("median", quantile(0.5)),
    "Min": ("minimum", jnp.min),
    "Max": ("maximum", jnp.max),
    "25": ("lower quartile", quantile(0.25)),
    "75": ("upper quartile", quantile(0.75)),
}


def _rule(name: str, k: Rule, about: str) -> Estimator:
    return Estimator(name, k=k, about=f"k = {about}")


def _series(stem: str, suffixes: str, terms: Rule, about: str) -> list[Estimator]:
    """One rule for each of the named summaries of the same terms."""
    return [
        _rule(stem + suffix, summarised(terms, summary), f"{words} of {about}")
        for suffix in suffixes.split()
        for words, summary in [_SUMMARIES[suffix]]
    ]


def _root_series(stem: str, terms: Rule, formula: str, source: str) -> list[Estimator]:
    """Muniz and Kibria's five rules, on the square roots of some terms and on their inverses."""
    about = f"√({formula}); {source}"
    return [
        *_series(stem, "Max GM", partial(_power_of, terms, 0.5), about),
        *_series(stem + "Inv", "Max GM Med", partial(_power_of, terms, -0.5), "1/" + about),
    ]


COMPARATORS = on_both_bases(
    _rule("HK", hoerl_kennard, "v/max c²; Hoerl and Kennard (1970)"),
    _rule("HKB", hoerl_kennard_baldwin, "pv/Σc²; Hoerl, Kennard and Baldwin (1975)"),
    _rule("Thisted", thisted, "(p−2)v/Σc²; Thisted (1976)"),
    _rule("DS", dwivedi_srivastava, "v/Σc²; Dwivedi and Srivastava (1978)"),
    _rule("LW", lawless_wang, "pv/Σλc²; Lawless and Wang (1976)"),
    _rule("HSL", hocking_speed_lynn, "vΣ(λc)²/(Σλc²)²; Hocking, Speed and Lynn (1976)"),
    *_series("Kibria", "AM GM Med", best_for_each_coordinate, "v/c²; Kibria (2003)"),
    *_root_series("MK", best_for_each_coordinate, "v/c²", "Muniz and Kibria (2009)"),
    *_root_series("Muniz", muniz_terms, "λ₁v/((n−p)v+λ₁c²)", "Muniz et al. (2012)"),
    _rule("KS", khalaf_shukur, "λ₁v/((n−p)v+λ₁ max c²); Khalaf and Shukur (2005) †"),
    *_series(
        "Alkhamisi", "AM Max Med", alkhamisi_terms, "λv/((n−p)v+λc²); Alkhamisi et al. (2006) †"
    ),
    _rule("KMS", khalaf_mansson_shukur, "(v/max c²)λ₁/Σ|c|; Khalaf, Månsson and Shukur (2013)"),
    _rule("DK", dorugade_kashid, "max(0, pv/Σc² − 1/(n max VIF)); Dorugade and Kashid (2010)"),
    *_series("Dorugade", "AM GM HM Med", dorugade_terms, "2v/(λ₁c²); Dorugade (2014) †"),
    *_series("Q", "25 75", best_for_each_coordinate, "v/c²; Suhail et al. (2020)"),
    *_series("KL", "AM GM HM Min", kibria_lukman_terms, "v/(2c²+v/λ); Kibria and Lukman (2020)"),
    _rule("GCV", generalised_cross_validation, "minimiser of GCV; Golub, Heath and Wahba (1979)"),
    _rule("LOO", leave_one_out, "minimiser of the leave-one-out error; Allen (1974)"),
)
