"""Sweeps on a real Dask cluster, on the loopback interface."""

import dataclasses
import importlib
import os
import signal
import sys
import threading

import distributed
import jax.numpy as jnp
import pandas as pd
import pytest

from jaxridge import Estimator, LeastSquares, load_study, sweep
from jaxridge.cli import study as commands
from jaxridge.engine.unstable import float64
from jaxridge.study import cluster
from jaxridge.study.storage.folder import Folder


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    settings = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "local_directory": tmp_path_factory.mktemp("dask"),
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings) as local,
        distributed.Client(local) as client,
    ):
        yield client


def test_killing_a_worker_changes_no_number(client, design, tmp_path, monkeypatch):
    design = dataclasses.replace(design, shift=range(10, 20))
    with float64():
        factor = jnp.array(1 / 3)  # must not arrive as float32
    mine = Estimator("mine", k=lambda c: factor * c.variance, base=LeastSquares())
    write, unfinished = Folder.add, []

    def kill_a_busy_worker_at_the_first_result(*arguments):
        if not unfinished:
            worker, tasks = max(client.processing().items(), key=lambda item: len(item[1]))
            unfinished.append(len(tasks))
            os.kill(client.run(os.getpid, workers=[worker])[worker], signal.SIGKILL)
        write(*arguments)

    monkeypatch.setattr(Folder, "add", kill_a_busy_worker_at_the_first_result)
    spread = sweep(design, mine, client=client, out=tmp_path)
    assert unfinished[0] > 0
    pd.testing.assert_frame_equal(spread.table, sweep(design, mine).table, check_exact=True)


def test_the_command_takes_a_scheduler_and_a_rule_from_a_file(client, tmp_path):
    (tmp_path / "rules.py").write_text(
        "from jaxridge import Estimator, LeastSquares\n"
        "FACTOR = 3.0\n"
        "MINE = Estimator('mine', k=lambda c: FACTOR * c.variance, base=LeastSquares())"
    )
    file = tmp_path / "design.toml"
    file.write_text("n = 20\np = 4\nrho = 0.5\nreplications = 400\nestimators = 'rules.py:MINE'")
    commands.sweep(file, tmp_path / "there", client.scheduler.address)
    commands.sweep(file, tmp_path / "here")
    there, here = (load_study(tmp_path / name).table for name in ("there", "here"))
    pd.testing.assert_frame_equal(there, here, check_exact=True)


def test_workers_run_a_module_as_it_is_now(client, design, tmp_path, monkeypatch):
    (tmp_path / "penalties.py").write_text("K = 1.0\ndef rule(c):\n    return K * c.variance")
    monkeypatch.syspath_prepend(tmp_path)
    client.run(lambda: sys.path.append(str(tmp_path)))
    penalties = importlib.import_module("penalties")
    mine = Estimator("mine", k=penalties.rule, base=LeastSquares())
    penalties.K = 5.0
    pd.testing.assert_frame_equal(
        sweep(design, mine, client=client).table, sweep(design, mine).table
    )

    penalties.K = {"lock": threading.Lock(), "k": 7.0}
    locked = dataclasses.replace(mine, k=lambda c: penalties.K["k"] * c.variance)
    with pytest.warns(UserWarning, match="not on the cluster"):
        there = sweep(design, locked, client=client)
    pd.testing.assert_frame_equal(there.table, sweep(design, locked).table)
    del sys.modules["penalties"]


def test_workers_with_other_versions_are_refused(client, design, monkeypatch):
    monkeypatch.setattr(cluster, "versions", lambda: {"jax": "0.1"})
    with pytest.raises(ValueError, match="install the same versions"):
        sweep(design, "OLS", client=client)
