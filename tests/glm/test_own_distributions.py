"""Distributions from a log density alone, against closed forms and against other packages."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats as densities
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.othermod.betareg import BetaModel

import jaxridge as jr
from jaxridge.distributions.checks import checked

R = json.loads((Path(__file__).parents[1] / "reference/glm_fits.json").read_text())
POISSON = jr.Distribution("mine", lambda y, mean, _: densities.poisson.logpmf(y, mean), "counts")
SUPPORTS = {"normal": "real", "negative_binomial": "counts", "gamma": "positive", "beta": "unit"}


def test_a_copy_of_poisson_is_poisson():
    X, Y = np.array(R["epilepsy"]["X"]), np.array([R["epilepsy"]["y"]], float)
    for estimator in ("ML", "M"):
        fit = jr.explain_batch(X, Y, estimator, distribution=POISSON, link=jnp.exp)[1]
        assert_allclose(fit.coef[0], R["epilepsy"][estimator]["coef"], rtol=1e-7)
        errors = np.sqrt(np.diag(fit.covariance[0]))
        assert_allclose(errors, R["epilepsy"][estimator]["std_error"], rtol=1e-7)


@pytest.mark.parametrize("name", SUPPORTS)
def test_closed_forms_are_the_derived_ones(x64, name):
    known = jr.DISTRIBUTIONS[name]
    derived = checked(jr.Distribution("copy", known.log_density, SUPPORTS[name], None, True), float)
    assert derived.is_exponential == known.is_exponential
    derived = derived.replace(is_exponential=False)

    @jax.jit
    def figures(own, eta, dispersion):
        root, mean = own.standardisation(eta, dispersion), own.mean(eta)
        moments = own.clipped_moments(eta, dispersion, root, 1.345)
        quantile = own.quantile(jnp.full_like(eta, 0.9), mean, dispersion)
        exact = own.score(own.mean(eta / 2), eta, dispersion), root, own.variance(eta, dispersion)
        return exact, jnp.array(moments), quantile

    point = np.array([-1.0, 0.5, 1.0]), np.array([0.02, 0.1, 0.05])
    ours, theirs = figures(known, *point), figures(derived, *point)
    assert_allclose(ours[0], theirs[0], rtol=1e-7)
    assert_allclose(ours[1], theirs[1], atol=3e-4)
    assert_allclose(ours[2], theirs[2], rtol=5e-3, atol=2e-3)


def test_beta_regression_is_statsmodels():
    X, y = np.array(R["farming"]["X"]), np.array(R["farming"]["y"])
    theirs = BetaModel(y, X).fit(disp=0, maxiter=500)
    theirs = BetaModel(y, X).fit(theirs.params, method="newton", disp=0)
    ours = jr.fit(X[:, 1:], y, "ML", distribution="beta")
    assert_allclose(ours.tidy().estimate, theirs.params[:-1], rtol=1e-7)
    assert_allclose(ours.tidy().std_error, theirs.bse[:-1], rtol=1e-6)
    assert_allclose(
        [-np.log(ours.dispersion), ours.tidy("fit").aic[0]], [theirs.params[-1], theirs.aic]
    )


@pytest.mark.parametrize("name", ["inverse_gaussian", "beta", "quasipoisson", "quasibinomial"])
def test_robust_fits_are_consistent_and_their_errors_honest(name):
    rng = np.random.default_rng(0)
    X, beta = np.c_[np.ones(120), rng.normal(size=120)], np.array([0.5, 0.6])
    mean = np.exp(X @ beta) * np.ones((48, 1))
    share = mean / (1 + mean)
    Y, dispersion = {
        "inverse_gaussian": (rng.wald(mean, 5), 0.2),
        "beta": (rng.beta(9 * share, 9 * (1 - share)), 1 / 9),
        "quasipoisson": (rng.poisson(rng.gamma(mean / 2, 2)), 3),
        "quasibinomial": (rng.beta(4 * share, 4 * (1 - share)), 0.2),
    }[name]
    _, fit = jr.explain_batch(X, Y, "M", distribution=name)
    z = (fit.coef - beta) / np.sqrt(np.diagonal(fit.covariance, axis1=1, axis2=2))
    assert np.abs(z.mean(axis=0)).max() < 3 / np.sqrt(len(Y))
    assert 0.75 < z.std() < 1.25
    assert np.mean(fit.scale**2) == pytest.approx(dispersion, rel=0.1)


def test_what_is_no_density_is_refused():
    X, y = np.arange(8.0)[:, None], np.array([0, 1, 0, 2, 5, 3, 7, 400])
    no_constant = jr.Distribution("mine", lambda y, mean, _: y * jnp.log(mean) - mean, "counts")
    with pytest.raises(ValueError, match="'mine' is not a density on its support"):
        jr.fit(X, y, "ML", distribution=no_constant)

    def overflowing(y, mean, _):
        return jnp.log(mean**y * jnp.exp(-mean) / jax.scipy.special.factorial(y))

    with pytest.raises(ValueError, match="log_density is NaN"):
        jr.fit(X, y, "ML", distribution=jr.Distribution("mine", overflowing, "counts"))


def test_a_study_draws_from_a_density_and_reopens(tmp_path):
    shape = {"n": 20, "p": 3, "rho": 0.9, "intercept": 0.5, "replications": 200}
    design = jr.Design(distribution=POISSON, **shape)
    X, y, beta = jr.simulate(design.cells[0])
    mean = np.exp(0.5 + X[0] @ beta[0])
    assert np.mean(y == 0) == pytest.approx(stats.poisson.pmf(0, mean).mean(), abs=0.02)
    assert np.std((y - mean) / np.sqrt(mean)) == pytest.approx(1, abs=0.05)
    study = jr.sweep(design, "ML", out=tmp_path)
    assert jr.load_study(tmp_path).table.equals(study.table)
    assert study.table.distribution[0] == "mine"


def test_the_defaults_errors_allow_for_a_dispersion_that_moves_the_mean():
    def log_density(y, mean, variance):
        z = jnp.log(y / mean) + variance / 2
        return -(z**2) / (2 * variance) - jnp.log(y * jnp.sqrt(2 * jnp.pi * variance))

    lognormal = jr.Distribution("lognormal", log_density, support="positive", dispersed=True)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 1))
    y = np.exp(1 + x[:, 0] / 2) * rng.lognormal(-1.125, 1.5, 200)
    variance = np.var(np.log(y) - x[:, 0] / 2)
    error = jr.fit(x, y, distribution=lognormal).tidy().std_error.iloc[0]
    assert error == pytest.approx(np.sqrt((variance + variance**2 / 2) / 200), rel=0.1)
