import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxridge as jr
from jaxridge.study.measuring.summaries import Mean, Median

SHAPE = {"n": 20, "p": 3, "rho": 0.9, "intercept": 0.5, "replications": 200}


@pytest.mark.parametrize(
    ("distribution", "variance"),
    [
        ("binomial", lambda mean: mean * (1 - mean)),
        ("negative_binomial", lambda mean: mean + 0.3 * mean**2),
    ],
)
def test_draws_have_their_mean_and_variance_and_their_outliers(distribution, variance):
    dispersion = None if distribution == "binomial" else 0.3
    design = jr.Design(distribution=distribution, dispersion=dispersion, outliers=[0, 0.1], **SHAPE)
    (X, y, beta), (_, spoilt, _) = map(jr.simulate, design.cells)
    mean = np.exp(0.5 + X[0] @ beta[0])
    mean = mean / (1 + mean) if distribution == "binomial" else mean
    z = (y - mean) / np.sqrt(variance(mean))
    assert abs(z.mean()) < 0.05 and abs(z.std() - 1) < 0.05
    np.testing.assert_array_equal(spoilt[:, :18], y[:, :18])
    expected = 1 - y[:, 18:] if distribution == "binomial" else y[:, 18:] + 50
    np.testing.assert_array_equal(spoilt[:, 18:], expected)


@pytest.mark.filterwarnings("ignore:.*(separation|unreliable)")
def test_a_study_with_failures_grows_to_what_a_fresh_one_gives(tmp_path):
    short, long = (
        jr.Design(distribution="binomial", **SHAPE | {"replications": r}) for r in (200, 400)
    )
    jr.sweep(short, "ML", out=tmp_path)
    grown = jr.sweep(long, "ML", out=tmp_path)
    X, y, beta = jr.simulate(long.cell())
    fits = jr.solve_batch(np.c_[np.ones(20), X[0]], y, "ML", distribution="binomial")
    errors = (fits.coef[:, 1:] - beta)[~np.isnan(fits.coef[:, 0])]
    assert len(errors) < 400
    assert grown.table.bias2[0] == pytest.approx(np.sum(errors.mean(axis=0) ** 2), rel=1e-9)
    assert "ρ = 0.9" in (caption := grown.tables()[0].caption) and "σ" not in caption


def test_the_default_has_intervals_for_counts():
    study = jr.sweep(jr.Design(distribution="poisson", **SHAPE), "adaptive", measures="coverage")
    assert 0.9 < study.table.coverage[0] <= 1


def test_separation_is_counted_and_the_rest_is_measured(tmp_path):
    design = jr.Design(distribution="binomial", **SHAPE)
    with pytest.warns(UserWarning) as heard:
        study = jr.sweep(design, ["ML", "zero"], measures=["test_error"], out=tmp_path)
    assert any("separation" in str(warning.message) for warning in heard)
    X, y, beta = jr.simulate(design.cells[0])
    fits = jr.solve_batch(np.c_[np.ones(20), X[0]], y, "ML", distribution="binomial")
    good = jr.succeeded(fits.status)
    errors = (fits.coef[:, 1:] - beta)[good]
    losses = np.sum(errors**2, axis=1)
    for table in (study.table, jr.load_study(tmp_path).table):
        ml, zero = table.to_dict("records")
        assert 0 < ml["failures"] == (~good).sum() and ml["replications"] == 200
        assert ml["mse"] == pytest.approx(losses.mean())
        assert ml["mcse"] == pytest.approx(losses.std(ddof=1) / np.sqrt(good.sum()))
        assert ml["median_se"] == pytest.approx(np.median(losses))
        assert ml["bias2"] == pytest.approx(np.sum(errors.mean(axis=0) ** 2))
        assert zero["test_error"] == pytest.approx(0.25, abs=0.03)


@given(st.integers(0, 1000), st.integers(1, 39))
def test_tallies_skip_nan_however_they_are_cut(seed, cut):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random((3, 40)) < 0.3, np.nan, 1e3 + rng.normal(size=(3, 40)))
    values[2] = np.nan
    for tally, expected in (
        (Mean(skips_nan=True), np.nanmean),
        (Median(skips_nan=True), np.nanmedian),
    ):
        for part in np.split(values, [cut], axis=1):
            tally.add(part)
        np.testing.assert_allclose(tally.figure().value, [*expected(values[:2], axis=1), np.nan])


def test_factors_without_effect_are_dropped_or_refused():
    assert len(jr.Design.paper(distribution="poisson").cells) == 72
    mixed = jr.Design(distribution=["normal", "gamma"], sigma=[1, 2], dispersion=[1, 2, 3], **SHAPE)
    assert len(mixed.cells) == 2 + 3
    with pytest.raises(ValueError, match="sigma has no effect on the distribution 'poisson'"):
        jr.Design(distribution="poisson", sigma=2, **SHAPE)


def test_a_generator_of_labels_is_not_fitted_as_a_line_in_silence():
    def labels(key, cell):
        X = jax.random.normal(key, (cell.n, cell.p))
        return X, X[:, 0] > 0, jnp.ones(cell.p)

    with pytest.warns(UserWarning, match="pass distribution='binomial'"):
        jr.sweep(jr.Design(n=20, p=3, generator=labels, replications=2), "zero")
