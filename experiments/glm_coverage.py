"""How honest the default's intervals and tests are under other distributions.

python experiments/glm_coverage.py [--replications R] [--only TEXT]

X has two normal columns and a factor of three levels, the smallest with a tenth of the rows. The
slope of the second column is 0, and is tested. Every replication draws its own X.
"""

import argparse
import warnings

import numpy as np
from scipy.special import expit

import jaxridge as jr

SIZES = (30, 100, 400, 2000)
SLOPES = np.array([0.5, 0, 0.3, -0.3])


def with_outliers(y, rng):
    wrong = rng.random(len(y)) < 0.05
    return np.where(wrong, np.round(10 * (y + y.mean())), y)


def overdispersed(mean, rng):
    return rng.poisson(mean * rng.gamma(2, 0.5, len(mean)))


def grouped(eta, rng, precision=None):
    chance = expit(eta)
    chance = rng.beta(precision * chance, precision * (1 - chance)) if precision else chance
    return rng.binomial(20, chance) / 20


def beta(eta, rng):
    return rng.beta(10 * expit(eta), 10 * expit(-eta))


# The distribution that is fitted, the intercept, and y from η.
SETTINGS = {
    "Poisson": ("poisson", 1, lambda eta, rng: rng.poisson(np.exp(eta))),
    "Poisson, rare events": ("poisson", -1.5, lambda eta, rng: rng.poisson(np.exp(eta))),
    "Poisson, overdispersed": ("poisson", 1.5, lambda eta, rng: overdispersed(np.exp(eta), rng)),
    "Poisson, 30% extra zeros": (
        "poisson",
        1,
        lambda eta, rng: rng.poisson(np.exp(eta) / 0.7) * (rng.random(len(eta)) < 0.7),
    ),
    "Poisson, 5% outliers": (
        "poisson",
        1,
        lambda eta, rng: with_outliers(rng.poisson(np.exp(eta)), rng),
    ),
    "Negative binomial": (
        "negative_binomial",
        1.5,
        lambda eta, rng: overdispersed(np.exp(eta), rng),
    ),
    "Labels": ("binomial", 0, lambda eta, rng: 1.0 * (rng.logistic(size=len(eta)) < eta)),
    "Labels, rare events": (
        "binomial",
        -2.5,
        lambda eta, rng: 1.0 * (rng.logistic(size=len(eta)) < eta),
    ),
    "20 trials": ("binomial", -0.5, grouped),
    "20 trials, overdispersed": ("binomial", -0.5, lambda eta, rng: grouped(eta, rng, 5)),
    "Gamma": ("gamma", 1, lambda eta, rng: np.exp(eta) * rng.gamma(2, 0.5, len(eta))),
    "Gamma, 5% outliers": (
        "gamma",
        3,
        lambda eta, rng: with_outliers(np.exp(eta) * rng.gamma(4, 0.25, len(eta)), rng),
    ),
    "Inverse Gaussian": ("inverse_gaussian", 0, lambda eta, rng: rng.wald(np.exp(eta), 5)),
    "Beta": ("beta", 0, beta),
}


def one_fit(name, n, rng):
    """Whether each term is covered, whether the test rejects, and the width over `glm`'s."""
    distribution, intercept, draw = SETTINGS[name]
    levels = np.eye(3).repeat([n - n // 2, n // 2 - n // 10, n // 10], axis=0)[:, 1:]
    X = np.column_stack([rng.normal(size=(n, 2)), levels])
    y = draw(intercept + X @ SLOPES, rng)
    options = {"distribution": distribution, "frequency_weights": 20 if "trials" in name else None}
    try:
        terms = jr.fit(X, y, **options).tidy()
    except ValueError:  # no events at all
        return np.full(7, np.nan)
    try:
        plain = jr.fit(X, y, "ML", **options).tidy()
        width = np.mean((terms.upper - terms.lower) / (plain.upper - plain.lower))
    except ValueError:  # separation
        width = np.nan
    truth = np.append(intercept, SLOPES)
    return *(terms.lower <= truth) & (truth <= terms.upper), terms.p_value.iloc[2] < 0.05, width


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=400)
    parser.add_argument("--only", default="", help="the settings whose name has this text")
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(
        "| y | n | Intercept | Slopes | Small level | Test | Width |\n|---|--:|--:|--:|--:|--:|--:|"
    )
    for name in filter(lambda name: options.only in name, SETTINGS):
        for n in options.sizes:
            rng = np.random.default_rng(n)
            found = np.nanmean([one_fit(name, n, rng) for _ in range(options.replications)], 0)
            shares = 100 * np.array([found[0], found[1:4].mean(), found[4], found[5]])
            figures = " | ".join(f"{share:.1f}" for share in shares)
            print(f"| {name} | {n} | {figures} | {found[6]:.2f} |", flush=True)
