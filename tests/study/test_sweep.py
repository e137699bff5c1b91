"""A sweep's figures, against closed forms and against the same data worked through NumPy."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from jaxridge import Design, Estimator, External, LeastSquares, replay, simulate, solve_batch, sweep
from jaxridge.running import disk, sizes
from jaxridge.study import launches


def ridge_coef(X, y, k):
    return np.linalg.solve(X.mT @ X + k * np.eye(X.shape[-1]), X.mT @ y[..., None])[..., 0]


def losses(cell):
    X, y, beta = simulate(cell)
    fits = solve_batch(X[0], y, ("OLS", "RR", "RME"))
    return fits.coef - beta[:, None], X[0]


def test_the_table_has_a_row_for_each_cell_and_estimator(study):
    promised = "n p rho sigma outliers estimator mse mcse replications failures"
    assert list(study.table.columns[:10]) == promised.split()
    assert len(study.table) == 8 * 7
    assert (study.table.replications == 400).all()


def test_least_squares_has_its_closed_form(study):
    for cell, row in zip(study.cells, study.select("OLS").table.itertuples(), strict=True):
        X = simulate(cell).X[0]
        inverse = np.linalg.inv(X.T @ X)
        bias = inverse @ X.T @ np.where(np.arange(20) >= 20 - round(20 * cell.outliers), 50, 0)
        assert abs(row.mse - cell.sigma**2 * np.trace(inverse) - bias @ bias) < 4 * row.mcse
        prediction = (cell.sigma**2 * 4 + np.sum((X @ bias) ** 2)) / 20
        assert abs(row.prediction - prediction) < 4 * row.prediction_mcse


def test_every_figure_follows_from_the_replications(study):
    levels = {"rho": 0.99, "sigma": 3, "outliers": 0.2}
    error, X = losses(study.design.cell(**levels))
    part = study.select(["OLS", "RR", "RME"], **levels)
    loss, prediction = np.sum(error**2, axis=2), np.mean((error @ X.T) ** 2, axis=2)
    expected = {
        "mse": loss.mean(axis=0),
        "mcse": loss.std(axis=0, ddof=1) / 20,
        "bias2": np.sum(error.mean(axis=0) ** 2, axis=1),
        "variance": error.var(axis=0).sum(axis=1),
        "prediction": prediction.mean(axis=0),
        "prediction_mcse": prediction.std(axis=0, ddof=1) / 20,
    }
    for column, values in expected.items():
        np.testing.assert_allclose(part.table[column], values, rtol=1e-7, err_msg=column)
    paired, gap = part.differences("rr"), loss - loss[:, [1]]
    np.testing.assert_allclose(paired.difference, gap.mean(axis=0), rtol=1e-7)
    np.testing.assert_allclose(paired.mcse, gap.std(axis=0, ddof=1) / 20, rtol=1e-7)


def test_the_yardsticks(study):
    mse = study.wide()
    np.testing.assert_allclose(mse["zero"], 1)
    X, y, beta = simulate(study.cells[2])
    by_k = [np.sum((ridge_coef(X, y, k) - beta) ** 2, axis=1) for k in np.geomspace(1e-5, 1e6, 500)]
    assert mse["oracle"].iloc[2] == pytest.approx(np.min(by_k, axis=0).mean(), rel=1e-3)
    assert (mse["oracle"] < mse["RR"]).all()
    assert study.ranking().loc[["zero", "oracle"], "wins"].sum() == 0


def test_zero_is_measured_where_no_fit_exists():
    (row,) = sweep(
        Design(n=20, p=30, rho=0.5, length=3, replications=400), "zero"
    ).table.itertuples()
    assert (row.mse, row.failures) == (pytest.approx(9), 0)


def test_adding_levels_changes_no_other_cell(study):
    wider = dataclasses.replace(study.design, rho=[0.7, 0.99, 0.5], beta=["last", "first"])
    table = sweep(wider, study.estimators).select(rho=0.99, beta="first").table.drop(columns="beta")
    pd.testing.assert_frame_equal(table, study.select(rho=0.99).table, check_exact=True)


def test_launch_size_and_other_estimators_change_nothing(study, monkeypatch):
    monkeypatch.setattr(sizes, "MOST_REPLICATIONS", 100)
    monkeypatch.setattr(launches, "cells_in_launch", lambda *_: 4)
    table = sweep(study.design, ("M", "RR")).table
    pd.testing.assert_frame_equal(table, study.select(["M", "RR"]).table, rtol=1e-11, atol=0)


def test_replications_need_not_fill_a_block(design):
    odd = dataclasses.replace(design, rho=0.5, sigma=3, outliers=0, replications=333)
    X, y, beta = simulate(odd.cell())
    (row,) = sweep(odd, "OLS").table.itertuples()
    assert row.replications == 333
    assert row.mse == pytest.approx(np.sum((ridge_coef(X, y, 0) - beta) ** 2) / 333, rel=1e-10)


def test_redrawn_predictors_reach_the_fit(design):
    redrawn = dataclasses.replace(design, rho=0.5, sigma=3, outliers=0, redraw=True)
    X, y, beta = simulate(redrawn.cell())
    error = ridge_coef(X, y, 0) - beta
    (row,) = sweep(redrawn, "OLS").table.itertuples()
    assert row.mse == pytest.approx(np.sum(error**2) / 400, rel=1e-10)
    assert row.prediction == pytest.approx(np.mean((X @ error[..., None]) ** 2), rel=1e-10)


def test_failed_fits_are_counted_and_spoil_only_their_own_mse(design):
    fragile = Estimator(
        "fragile", k=lambda c: jnp.where(c.variance > 9, jnp.nan, 0.0), base=LeastSquares()
    )
    noisy = dataclasses.replace(design, rho=0.5, sigma=3, outliers=0)
    X, y, _ = simulate(noisy.cell())
    variance = np.sum((y - ridge_coef(X, y, 0) @ X[0].T) ** 2, axis=1) / 16
    study = sweep(noisy, (fragile, "OLS"))
    assert study.table.failures.tolist() == [np.sum(variance > 9), 0]
    assert study.table.mse.isna().tolist() == [True, False]
    assert study.ranking().wins.to_dict() == {"OLS": 1, "fragile": 0}


def test_a_rule_is_run_as_it_is_now(design):
    setting = {"k": 1.0}
    mine = Estimator("mine", k=lambda c: setting["k"], base=LeastSquares())
    X, y, beta = simulate(design.cells[0])
    for setting["k"] in (1.0, 50.0):
        expected = np.sum((ridge_coef(X, y, setting["k"]) - beta) ** 2) / 400
        assert sweep(design, mine).table.mse[0] == pytest.approx(expected, rel=1e-10)


def test_editing_a_rule_compiles_only_that_rule(design, monkeypatch, cache):
    def race(power):
        mine = Estimator("mine", k=lambda c: c.variance**power, base=LeastSquares())
        sweep(design, ["OLS", "HKB", mine], measures="mae")

    race(0.25)
    compiled = []
    monkeypatch.setattr(disk, "save", lambda name, program: compiled.append(name) or program)
    race(0.25)
    race(0.75)
    assert len(compiled) == 1


def test_a_generator_of_ones_own():
    def two_groups(key, cell):
        X = jnp.tile(jnp.eye(cell.p), (cell.n // cell.p, 1))
        beta = jnp.arange(cell.p)
        return X, X @ beta + cell.sigma * jax.random.laplace(key, (cell.n,)), beta

    design = Design(n=20, p=4, sigma=[1, 2], generator=two_groups, replications=400)
    table = sweep(design, "OLS").table
    assert table.generator.tolist() == ["two_groups"] * 2
    assert (abs(table.mse - 2 * table.sigma**2 * 4 / 5) < 4 * table.mcse).all()


@pytest.mark.parametrize(
    ("generator", "message"),
    [
        (lambda key, cell: (np.eye(20, 4), np.random.normal(size=20), np.ones(4)), "from its key"),
        (lambda key, cell: (np.eye(20, 4), np.ones(20), np.ones(4)), "from its key"),
        (lambda key, cell: (np.eye(20, 4), np.ones(20)), "must return X, y and beta"),
    ],
)
def test_a_faulty_generator_is_refused(generator, message):
    with pytest.raises(ValueError, match=message):
        sweep(Design(n=20, p=4, generator=generator), "OLS")


def test_an_intercept_is_fitted_and_rules_can_see_unit_columns(design):
    one = {"rho": 0.5, "sigma": 3, "outliers": 0.2, "contamination": "leverage", "shift": 0}
    design = dataclasses.replace(design, **one, beta="random", intercept=5.0, scaling=["z", "unit"])
    mse = sweep(design, ["LW", "oracle"]).wide().to_numpy()
    X, y, beta = simulate(design.cells[0])
    X, y = X - X.mean(axis=1, keepdims=True), y - y.mean(axis=1, keepdims=True)
    fitted = ridge_coef(X, y, 0) @ X[0].T
    k = 4 * np.sum((y - fitted) ** 2, axis=1) / 15 / np.sum(fitted**2, axis=1)
    for (lw, oracle), lengths in zip(mse, (1, np.linalg.norm(X[0], axis=0)), strict=True):

        def loss(k, lengths=lengths):
            return np.sum((ridge_coef(X / lengths, y, k) / lengths - beta) ** 2, axis=1)

        assert lw == pytest.approx(loss(k[:, None, None]).mean(), rel=1e-8)
        by_k = list(map(loss, np.geomspace(1e-3, 1e5, 300)))
        assert oracle == pytest.approx(np.min(by_k, axis=0).mean(), rel=2e-3)


def test_a_tuning_constant_and_the_seed_are_factors(design):
    def tuned(cell):
        return Estimator("ridge", k=lambda c: cell.k, base=LeastSquares())  # read only later

    design = dataclasses.replace(design, outliers=0, seed=[0, 1], factors={"k": [1.0, 50.0]})
    study = sweep(design, tuned)
    for cell, mse in zip(study.cells, study.table.mse, strict=True):
        X, y, beta = simulate(cell)
        assert mse == pytest.approx(np.sum((ridge_coef(X, y, cell.k) - beta) ** 2) / 400)


def test_who_cannot_fit_a_wide_cell_fails_there_and_the_others_go_on():
    shortest = External("shortest", lambda X, y: np.linalg.pinv(X) @ y)
    with pytest.warns(UserWarning, match="400 fits of 'OLS' failed.*more rows than columns"):
        table = sweep(Design(n=20, p=[4, 30], rho=0.5, replications=400), ["OLS", shortest]).table
    assert table.failures.tolist() == [0, 0, 400, 0]
    assert table.mse.isna().tolist() == [False, False, True, False]


def test_a_mean_that_a_few_replications_decide_is_no_tie(design):
    cauchy = dataclasses.replace(design, rho=0.5, sigma=1, outliers=0, errors="t1", seed=range(8))
    with pytest.warns(UserWarning, match="mse of OLS.* unreliable in 8 of 8 cells.*its median"):
        study = sweep(cauchy, ["OLS", "M"])
    assert study.ranking().loc["OLS", ["ties", "unreliable"]].tolist() == [0, 8]
    assert study.differences().distinguishable.tolist() == [True, False] * 8
    assert study.tables()[0].to_markdown().count("‡ | **") == 8


def test_a_clean_cell_counts_once_whatever_the_contamination(design):
    kinds = ["shifted", "inflated", "leverage"]
    design = dataclasses.replace(design, rho=0.5, contamination=kinds, beta=["first", "last"])
    assert sweep(design, "OLS").ranking().wins["OLS"] == 2 * 2 * (1 + 3)


def test_a_factor_that_changes_nothing_is_named():
    def generator(key, cell):
        return np.eye(20, 4), cell.sigma * jax.random.normal(key, (20,)), np.zeros(4)

    levels = {"rho": [0.1, 0.5], "sigma": [1, 2], "factors": {"phi": [0, 1]}}
    with pytest.warns(UserWarning, match="levels of rho and phi all gave the same"):
        study = sweep(Design(n=20, p=4, **levels, generator=generator, replications=400), "OLS")
    assert study.ranking().wins["OLS"] == 2


def test_prediction_means_the_same_from_a_generator_that_replays_a_cell(design, tmp_path):
    moved = dataclasses.replace(design, rho=0.5, sigma=3, outliers=0.2, contamination="leverage")

    def generator(key, cell):
        X, _, beta = replay(moved.cell(), 0)
        return X, X @ beta + 50 * (np.arange(20) > 15) + 3 * jax.random.normal(key, (20,)), beta

    own = sweep(dataclasses.replace(moved, generator=generator), "OLS", out=tmp_path).table
    gap = own.prediction - sweep(moved, "OLS").table.prediction
    assert abs(gap[0]) < 6 * own.prediction_mcse[0]


def test_mistakes_are_refused_before_any_work(design, tmp_path):
    for estimators, message in ((["M", "m"], "repeated: M"), ("MTMP1", "MTPM1"), ([], "takes 1")):
        with pytest.raises(ValueError, match=message):
            sweep(design, estimators, out=tmp_path)
    with pytest.raises(ValueError, match="name of a yardstick"):
        sweep(design, Estimator("Oracle"), out=tmp_path)
    with pytest.raises(ValueError, match="'branching' failed with TracerBool"):
        sweep(design, Estimator("branching", k=lambda c: 1 if c.variance else 2), out=tmp_path)
    with pytest.raises(ValueError, match=r"no Estimator\(name, k=rule\)"):
        sweep(design, lambda c: c.variance, out=tmp_path)
    with pytest.raises(ValueError, match="one name in every cell"):
        sweep(design, lambda cell: Estimator(f"k{cell.sigma}", k=cell.sigma), out=tmp_path)
    with pytest.raises(ValueError, match="rows"):
        sweep(Design(n=[20, 4], p=4, rho=0.5), "OLS", out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_global_precision_is_left_alone(study):
    assert not jax.config.jax_enable_x64
    assert study.table.mse.dtype == np.float64
