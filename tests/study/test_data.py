"""The simulated data have the distribution that the design asks for."""

import jax
import numpy as np
import pytest
from scipy import stats

from jaxridge import Design, replay, simulate


def cell(**settings):
    return Design(**{"n": 20, "p": 4, "rho": 0.8, "replications": 400} | settings).cell()


def errors(sample):
    return sample.y - np.einsum("rnp,rp->rn", sample.X, sample.beta)


def test_the_papers_model():
    sample = simulate(cell(sigma=2, outliers=0.2))
    X, beta, e = sample.X[0], sample.beta[0], errors(sample)
    assert (sample.X == X).all()
    np.testing.assert_allclose([X.mean(axis=0), X.std(axis=0, ddof=1) - 1], 0, atol=1e-12)
    np.testing.assert_allclose(X.T @ X @ beta, np.linalg.eigvalsh(X.T @ X)[-1] * beta)
    assert beta.sum() > 0 and np.linalg.norm(beta) == pytest.approx(1)
    e[:, 16:] -= 50
    assert stats.kstest(e.ravel(), stats.norm(0, 2).cdf).pvalue > 1e-3
    assert len(np.unique(e)) == e.size


@pytest.mark.parametrize(
    ("predictors", "first_row"), [("paper", [1, 0.64, 0.64, 0.64]), ("ar1", [1, 0.8, 0.64, 0.512])]
)
def test_redrawn_predictors_have_their_correlations(predictors, first_row):
    X, _, beta = simulate(cell(predictors=predictors, redraw=True))
    correlations = X.mT @ X / 19
    np.testing.assert_allclose(correlations.mean(axis=0)[0], first_row, atol=0.04)
    assert len(np.unique(X[:, 0, 0])) == 400
    largest = np.linalg.eigvalsh(correlations)[:, -1]
    np.testing.assert_allclose(np.einsum("ri,rij,rj->r", beta, correlations, beta), largest)


def test_directions_and_lengths_of_beta():
    X, _, last = (part[0] for part in simulate(cell(beta="last", length=5)))
    assert np.sum((X @ last) ** 2) == pytest.approx(25 * np.linalg.eigvalsh(X.T @ X)[0])
    np.testing.assert_allclose(simulate(cell(beta=[3, 0, 4, 0])).beta[0], [3, 0, 4, 0])
    np.testing.assert_allclose(simulate(cell(beta=[3, 0, 4, 0], length=10)).beta[0], [6, 0, 8, 0])
    anywhere = simulate(cell(beta="random", redraw=True)).beta
    np.testing.assert_allclose(np.linalg.norm(anywhere, axis=1), 1)
    np.testing.assert_allclose(anywhere.T @ anywhere / 400, np.eye(4) / 4, atol=0.05)


def test_outliers_change_only_the_last_rows():
    clean = simulate(cell(sigma=2))
    inflated = simulate(cell(sigma=2, outliers=0.1, contamination="inflated"))
    last = np.arange(20) >= 18
    np.testing.assert_allclose(errors(inflated), errors(clean) * np.where(last, 6, 1), atol=1e-12)
    moved = simulate(cell(sigma=2, outliers=0.1, contamination="leverage", shift=30))
    np.testing.assert_allclose(moved.X, clean.X + 8 * last[:, None], atol=1e-12)
    np.testing.assert_allclose(errors(moved), errors(clean) + 30 * last, atol=1e-12)
    np.testing.assert_array_equal(moved.beta, clean.beta)


def test_t_errors():
    e = errors(simulate(cell(errors="t3", sigma=2))).ravel()
    assert stats.kstest(e, stats.t(3, scale=2).cdf).pvalue > 1e-3
    assert stats.kstest(e, stats.norm(0, 2).cdf).pvalue < 1e-9


def test_autocorrelated_and_unequal_errors():
    e = errors(simulate(cell(errors="ar1(0.7)", sigma=2)))
    lags = [np.mean(e[:, lag:] * e[:, : 20 - lag]) / 4 for lag in range(3)]
    np.testing.assert_allclose(lags, [1, 0.7, 0.49], atol=0.06)
    assert np.var(e[:, 0]) == pytest.approx(4, rel=0.2)
    sample = simulate(cell(errors="unequal(5)"))
    spread = (errors(sample) / errors(simulate(cell())))[0, np.argsort(sample.X[0, :, 0])]
    np.testing.assert_allclose(np.diff(np.log(spread)), np.log(5) / 19, rtol=1e-7)
    assert np.mean(spread**2) == pytest.approx(1)


@pytest.mark.parametrize(
    ("law", "cdf"),
    [
        ("skewed", stats.expon(-1).cdf),
        ("skewed(-1)", stats.pearson3(-1).cdf),
        ("contaminated(0.2, 5)", lambda x: 0.8 * stats.norm.cdf(x) + 0.2 * stats.norm.cdf(x / 5)),
    ],
)
def test_skewed_and_contaminated_errors(law, cdf):
    assert stats.kstest(errors(simulate(cell(errors=law))).ravel(), cdf).pvalue > 1e-3


def test_ones_own_law_keeps_the_rest_of_the_model_and_gets_sigma_once():
    def unit(key, cell):
        return cell.phi * jax.random.normal(key, (cell.n,))

    def scaled(key, cell):
        return cell.sigma * unit(key, cell)

    settings = {"outliers": 0.2, "intercept": 5}
    built_in = simulate(cell(sigma=6, **settings))
    assert errors(built_in)[:, :16].mean() == pytest.approx(5, abs=0.3)
    for law in (unit, scaled):
        own = simulate(cell(sigma=2, errors=law, factors={"phi": 3}, **settings))
        for part, wanted in zip(own, built_in, strict=True):
            np.testing.assert_allclose(part, wanted, atol=1e-12)


def test_outliers_at_random_rows():
    clean = simulate(cell())
    spoilt = simulate(cell(outliers=0.2, placement="random", contamination="leverage"))
    outlier = errors(spoilt) - errors(clean) > 25
    assert (outlier.sum(axis=1) == 4).all() and stats.chisquare(outlier.sum(axis=0)).pvalue > 1e-3
    np.testing.assert_allclose(spoilt.X, clean.X + 8 * outlier[..., None], atol=1e-12)


def test_with_more_columns_than_rows_the_last_direction_still_has_signal():
    X, _, beta = (part[0] for part in simulate(cell(p=30, beta="last")))
    assert np.linalg.norm(X @ beta) == pytest.approx(np.linalg.svd(X)[1][18])


def test_jaxs_settings_change_no_draw():
    usual = simulate(cell())
    with jax.threefry_partitionable(False), jax.default_prng_impl("rbg"):
        np.testing.assert_array_equal(simulate(cell()).y, usual.y)


def test_ones_own_predictors_are_used_as_they_are():
    X = np.random.default_rng(0).normal(3, 5, (20, 4))
    sample = simulate(Design(predictors=X, replications=400).cell())
    np.testing.assert_array_equal(sample.X[7], X)


def test_one_replication_can_be_had_again():
    whole, one = simulate(cell(outliers=0.2)), replay(cell(outliers=0.2), 317)
    for part, wanted in zip(one, whole, strict=True):
        np.testing.assert_allclose(part, wanted[317], rtol=1e-13)
    assert not np.allclose(simulate(cell(outliers=0.2, seed=1)).y, whole.y)
    with pytest.raises(ValueError, match="from 0 to 399"):
        replay(cell(), 400)
