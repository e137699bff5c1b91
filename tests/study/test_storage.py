"""Nothing is lost, mixed or overwritten."""

import dataclasses
import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import filelock
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from jaxridge import Design, Estimator, LeastSquares, load_study, sweep
from jaxridge.bases.losses import Loss
from jaxridge.running import sizes
from jaxridge.study import launches
from jaxridge.study.storage import files

SAVED = Path(__file__).parent / "saved"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_same(study, other):
    pd.testing.assert_frame_equal(study.table, other.table, check_exact=True)
    pd.testing.assert_frame_equal(study.differences(), other.differences(), check_exact=True)


@pytest.fixture
def fitted_cells(monkeypatch):
    cells, draw = [], launches.draw
    monkeypatch.setattr(launches, "draw", lambda cell, *a: cells.append(cell) or draw(cell, *a))
    return cells


def test_a_saved_study_loads_and_is_not_run_again(study, tmp_path, fitted_cells):
    assert_same(sweep(study.design, study.estimators, out=tmp_path), study)
    assert_same(sweep(study.design, study.estimators, out=tmp_path), study)
    assert len(fitted_cells) == 8
    loaded = load_study(tmp_path)
    assert_same(loaded, study)
    assert loaded.design == study.design
    manifest = json.loads((tmp_path / "study.json").read_text())
    assert (manifest["format"], manifest["design"]["seed"]) == (2, 0)
    assert manifest["versions"]["jax"] == jax.__version__ and manifest["device"]


@pytest.mark.parametrize("trouble", [KeyboardInterrupt(), OSError(errno.ENOSPC, "disk full")])
def test_resuming_after_a_write_that_failed(design, tmp_path, monkeypatch, fitted_cells, trouble):
    writes = iter(range(100))

    def fail_on_the_fourth_cell(descriptor):
        if next(writes) == 4:
            raise trouble

    with monkeypatch.context() as patch, pytest.raises(type(trouble)):
        patch.setattr(os, "fsync", fail_on_the_fourth_cell)
        sweep(design, "OLS", out=tmp_path)
    assert len(list((tmp_path / "cells").iterdir())) == 3
    with pytest.warns(UserWarning, match="only 3 of 8 cells"):
        assert len(load_study(tmp_path).table) == 3
    fitted_cells.clear()
    resumed = sweep(design, "OLS", out=tmp_path)
    assert set(fitted_cells) == set(design.cells[3:])
    assert_same(resumed, sweep(design, "OLS"))


KILLED_WHILE_WRITING = """
import itertools, os, signal, sys
from jaxridge import Design, Estimator, LeastSquares, sweep
writes = itertools.count()
os.fsync = lambda _: next(writes) == 4 and os.kill(os.getpid(), signal.SIGKILL)
design = Design(n=20, p=4, rho=[0.5, 0.99], sigma=[0.5, 3], outliers=[0, 0.2], replications=400)
sweep(design, Estimator("mine", k=lambda c: c.variance, base=LeastSquares()), out=sys.argv[1])
"""


def test_resuming_after_kill_9(design, tmp_path, fitted_cells):
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, tmp_path], check=False)
    assert killed.returncode == -signal.SIGKILL
    mine = Estimator("mine", k=lambda c: c.variance, base=LeastSquares())
    resumed = sweep(design, mine, out=tmp_path)
    assert len(fitted_cells) == 5
    assert_same(resumed, sweep(design, mine))


def assert_close(study, other):
    pd.testing.assert_frame_equal(study.table, other.table, rtol=1e-10, atol=0)
    for measure in study.measures:
        paired = (side.differences(measure=measure) for side in (study, other))
        pd.testing.assert_frame_equal(*paired, rtol=1e-9, atol=0)


def test_a_study_grows_by_what_it_lacks_and_loses_nothing(design, tmp_path, monkeypatch):
    done, run = [], launches.run
    monkeypatch.setattr(
        launches, "run", lambda launch, **how: done.append(launch) or run(launch, **how)
    )

    def grow(design, estimators, **options):
        done.clear()
        study = sweep(design, estimators, out=tmp_path, **options)
        return study, {(c.rho, job.task.names, job.start) for job in done for c in job.cells}

    small = dataclasses.replace(design, rho=0.5, sigma=3, outliers=0.2)
    grow(small, "OLS")
    assert grow(small, ["M", "OLS"])[1] == {(0.5, ("M",), 0)}
    large = dataclasses.replace(small, rho=[0.99, 0.5], replications=800)
    monkeypatch.setattr(sizes, "MOST_REPLICATIONS", 400)
    grown, work = grow(large, ["OLS", "M"])
    assert work == {
        (rho, ("OLS", "M"), start) for rho, start in ((0.5, 400), (0.99, 0), (0.99, 400))
    }
    assert_close(grown, sweep(large, ["OLS", "M"]))

    before = contents(tmp_path)
    less, work = grow(small, "M")
    assert not work and contents(tmp_path) == before
    assert_close(less, sweep(small, "M"))
    cut = dataclasses.replace(small, replications=600)
    assert_close(grow(cut, "OLS")[0], sweep(cut, "OLS"))
    assert_close(load_study(tmp_path), grown)


def test_kept_replications_are_saved_as_parquet(design, tmp_path):
    design = dataclasses.replace(design, rho=0.5, sigma=3, length=[None, 2])
    records = sweep(design, "OLS", keep=True, out=tmp_path).records()
    pd.testing.assert_frame_equal(records, sweep(design, "OLS", keep=True).records())
    sweep(dataclasses.replace(design, outliers=0), "OLS", out=tmp_path)
    pd.testing.assert_frame_equal(load_study(tmp_path).records(), records)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "records.parquet"), records)


@pytest.mark.parametrize("name", ["format1", "format2", "format2-binomial"])
def test_folders_of_each_format_open_whole(name):
    study = load_study(SAVED / name)
    for file, frame in (("results", study.table), ("differences", study.differences("OLS"))):
        then = pd.read_csv(SAVED / name / f"{file}.csv")
        pd.testing.assert_frame_equal(frame[then.columns], then, rtol=1e-9, atol=1e-7)
    assert study.ranking().wins.sum() == 3 and study.tables()


@pytest.mark.parametrize(
    "damage", [{"replications": 5}, {"loss": [1.0]}, {"loss": [6e3, 35.7, 50]}, [], None]
)
def test_damage_to_format_1_is_named(tmp_path, damage):
    shutil.copytree(SAVED / "format1", tmp_path, dirs_exist_ok=True)
    file = tmp_path / "cells" / "000000.json"
    record = json.loads(file.read_text())
    file.write_text(json.dumps(record | {"sums": damage and record["sums"] | damage}))
    with pytest.raises(ValueError, match=r"cannot use .*000000\.json"):
        load_study(tmp_path)


def test_a_damaged_piece_is_named_and_run_again(design, tmp_path, fitted_cells):
    whole = sweep(design, "OLS", out=tmp_path)
    file, other, *_ = sorted((tmp_path / "cells").iterdir())
    sound = file.read_bytes()
    flipped = sound[:-2000] + bytes([sound[-2000] ^ 1]) + sound[-1999:]
    for damaged in (sound[:-10], flipped, other.read_bytes(), b""):
        file.write_bytes(damaged)
        with pytest.raises(ValueError, match=f"cannot use .*{file.name}"):
            load_study(tmp_path)
        fitted_cells.clear()
        with pytest.warns(UserWarning, match="was damaged"):
            assert_same(sweep(design, "OLS", out=tmp_path), whole)
        assert len(fitted_cells) == 1


def test_a_file_system_without_locks_will_do(design, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    with pytest.warns(UserWarning, match="has no locks"):
        assert_same(sweep(design, "OLS", out=tmp_path), load_study(tmp_path))


def test_what_has_changed_is_refused_and_the_folder_left_as_it_was(design, tmp_path, monkeypatch):
    weights, power = np.ones(4), 1

    def spread(r):
        return jnp.max(r.coef**power)

    mine = Estimator("mine", k=lambda c: jnp.sum(weights * c.coef**2), base=LeastSquares())
    sweep(design, mine, measures=spread, out=tmp_path)
    before, power = contents(tmp_path), 2
    with pytest.raises(ValueError, match=r"measure that has since changed \(spread\)"):
        sweep(design, mine, measures=spread, out=tmp_path)
    with pytest.raises(ValueError, match="its own factors are"):
        sweep(dataclasses.replace(design, factors={"phi": 1}), mine, out=tmp_path)
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="need not reproduce"):
        patch.setattr(files, "versions", lambda: {"jax": "0.1"})
        sweep(design, mine, out=tmp_path)
    weights[2] = 1.000001
    with pytest.raises(ValueError, match=r"rule that has since changed \(mine\)"):
        sweep(dataclasses.replace(design, rho=0.7), mine, out=tmp_path)
    assert contents(tmp_path) == before


def test_a_loss_redefined_under_its_name_is_new(design, tmp_path):
    def estimator(softness):
        class Cauchy(Loss):
            def weight(self, u):
                return 1 / (1 + (u / softness) ** 2)

        return Estimator("mine", base=Cauchy())

    spoilt = dataclasses.replace(design, rho=0.5, sigma=3, outliers=0.2)
    robust = sweep(spoilt, estimator(2.0), out=tmp_path).table.mse[0]
    ols = sweep(spoilt, "OLS").table.mse[0]
    assert robust < sweep(spoilt, estimator(1e6)).table.mse[0] == pytest.approx(ols)
    with pytest.raises(ValueError, match="rule that has since changed"):
        sweep(spoilt, estimator(1e6), out=tmp_path)


def test_a_changed_generator_is_refused_and_a_saved_one_loads(tmp_path):
    spread = 1.0

    def generator(key, cell):
        return np.eye(20, 4), spread * jax.random.normal(key, (20,)), np.zeros(4)

    design = Design(n=20, p=4, generator=generator, replications=400)
    assert_same(sweep(design, "OLS", out=tmp_path), load_study(tmp_path))
    spread = 2.0
    with pytest.raises(ValueError, match="generator that has since changed"):
        sweep(design, "OLS", out=tmp_path)


def test_given_arrays_and_nan_survive(tmp_path):
    X = np.random.default_rng(0).normal(size=(20, 4))
    design = Design(predictors=[X, X[:, [0, 0, 1, 2]]], beta=[1, 0.1, 0, -2], replications=400)
    study = sweep(design, "OLS", out=tmp_path)
    assert study.table.failures.tolist() == [0, 400] and np.isnan(study.table.mse[1])
    assert_same(load_study(tmp_path), study)
    assert load_study(tmp_path).design == design


def test_foreign_and_busy_folders(design, tmp_path):
    (tmp_path / "results.csv").write_text("somebody's")
    with pytest.raises(ValueError, match="already holds other results"):
        sweep(design, "OLS", out=tmp_path)
    with pytest.raises(ValueError, match="holds no study"):
        load_study(tmp_path)

    out = tmp_path / "run"
    sweep(design, "OLS", out=out)
    manifest = json.loads((out / "study.json").read_text())
    with files.locked(out), pytest.raises(ValueError, match="another sweep is writing"):
        sweep(design, "OLS", out=out)
    (out / "study.json").write_text(json.dumps(manifest | {"format": 3}))
    with pytest.raises(ValueError, match="has format 3"):
        load_study(out)
