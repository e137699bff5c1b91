"""Launches fit their device, and small work stays off a GPU."""

import concurrent.futures
import os
import subprocess
import sys
import time
import types

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxridge as jr
from jaxridge.engine.platform import using_form
from jaxridge.running import batch, launch, memory, sizes, workers


@pytest.fixture
def members(monkeypatch):
    """Those of each launch that went through."""
    counts, run = [], launch.launch

    def counted(plan, rows, details):
        found = run(plan, rows, details)
        counts.append(len(rows.y))
        return found

    for module in (launch, batch):
        monkeypatch.setattr(module, "launch", counted)
    return counts


def data():
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(20, 2)), rng.normal(size=(50, 20))
    return X, Y, np.linalg.lstsq(X, Y.T)[0].T


@pytest.mark.parametrize("bytes_of_memory", [80_000, 1])
def test_a_program_that_holds_too_much_is_split(bytes_of_memory, members, monkeypatch):
    X, Y, expected = data()
    monkeypatch.setattr(memory, "capacity", lambda _: bytes_of_memory)
    monkeypatch.setattr(sizes, "BYTES_PER_NUMBER", 1e-9)
    assert_allclose(jr.solve_batch(X, Y, "OLS").coef, expected)
    assert max(members) < len(Y) and (max(members) > 1) == (bytes_of_memory > 1)


def test_a_launch_that_runs_out_is_split_and_other_errors_are_raised(monkeypatch):
    def scarce(plan, rows, details):
        tried.append(len(rows.y))
        if len(rows.y) > most:
            raise jax.errors.JaxRuntimeError(words)
        return launch.launch(plan, rows, details)

    X, Y, expected = data()
    monkeypatch.setattr(batch, "launch", scarce)
    tried, most, words = [], 20, "RESOURCE_EXHAUSTED: Out of memory"
    assert_allclose(jr.solve_batch(X, Y, "OLS").coef, expected)
    assert tried == [64, 32, 16, 16, 16, 16]
    for most, words, last in ((0, words, 1), (0, "INTERNAL", 64)):  # noqa: B007, B020
        with pytest.raises(jax.errors.JaxRuntimeError, match=words):
            jr.solve_batch(X, Y, "OLS")
        assert tried[-1] == last


def test_a_gpus_sweep_is_split_by_cells_and_then_by_replications(members, monkeypatch):
    design = jr.Design(n=20, p=2, rho=0.9, sigma=[1, 2, 3], outliers=0, replications=49)
    expected = jr.sweep(design, ["OLS"]).wide("mse")
    run, launched = launch.launch, []

    def scarce(plan, rows, details):
        if len(rows.y) > most:
            raise memory.TooLarge(len(rows.y) / most)
        return run(plan, rows, details)

    monkeypatch.setattr(launch, "launch", scarce)
    for most in (147, 30):  # noqa: B007
        members.clear()
        with using_form("gpu"):
            assert_allclose(jr.sweep(design, ["OLS"]).wide("mse"), expected, rtol=1e-10)
        launched.append(list(members))
    assert launched == [[147], [25] * 6]


def test_launches_wait_until_there_is_room(monkeypatch):
    def run(_):
        return memory.run_in_room(lambda: time.sleep(0.02) or memory._held["card"], 20, "card")

    monkeypatch.setattr(memory, "capacity", lambda _: 100)
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert max(pool.map(run, range(6))) <= 50
    monkeypatch.setattr(memory, "neighbours", 2)
    with pytest.raises(memory.TooLarge):
        run(0)


def test_small_work_runs_on_the_cpu_unless_a_device_is_named(monkeypatch):
    card, cpus = types.SimpleNamespace(platform="gpu"), jax.local_devices(backend="cpu")
    monkeypatch.setattr(jax, "local_devices", lambda backend: cpus if backend == "cpu" else [card])
    small, large = sizes.work(1, 1000, 10), sizes.work(5000, 100, 10)
    assert workers.devices(small) == cpus and workers.devices(large) == [card]
    X, Y, _ = data()
    assert np.isfinite(jr.fit(X, Y[0], "OLS").coef).all()
    monkeypatch.setattr(workers, "chosen_device", lambda: "gpu")
    assert workers.devices(small) == [card]


def test_a_clusters_worker_shares_its_cards_and_uses_them_all():
    program = """
import os, cloudpickle, jax, jaxridge as jr
from jaxridge.running import memory, workers
from jaxridge.study import cluster, launches
assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
used, whole = set(), memory.room(jax.devices()[0])
launches._run = lambda launch: used.update(workers.devices()) or []
for _ in jax.devices():
    payload = cloudpickle.dumps(launches.Launch((1,), None, 0, 1, 1))
    cluster._run("key", payload, cluster.versions(), 4)
assert used == set(jax.devices()) and memory.room(jax.devices()[0]) == whole / 4
"""
    settings = {k: v for k, v in os.environ.items() if "_CLIENT_" not in k}
    settings |= {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", program], env=settings, check=True)
