"""Which calls compile, and the programs that are kept in memory and on disk."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxridge as jr
from jaxridge.engine.platform import using_form
from jaxridge.running import disk, programs, progress


@pytest.fixture
def compiled(monkeypatch):
    """The programs that get compiled."""
    names, save = [], disk.save
    monkeypatch.setattr(
        disk, "save", lambda name, program: save(names.append(name) or name, program)
    )
    return names


def data(n, count=None):
    rng = np.random.default_rng(n)
    return rng.normal(size=(n, 2)), rng.normal(size=(count, n) if count else n)


def ridge(k):
    X, y = data(30)
    rule = jr.Estimator("mine", lambda c: k + 0 * c.variance, base=jr.LeastSquares())
    expected = np.linalg.solve(X.T @ X + k * np.eye(2), X.T @ y)
    assert_allclose(jr.solve_batch(X, [y], rule).coef[0], expected)


def test_a_nearby_size_compiles_nothing(cache, compiled):
    def work(n, count):
        jr.fit(*data(n), "RR").bootstrap(count)
        jr.compare(*data(n), ["OLS", "RR"])
        jr.solve_batch(*data(n, count), "RR")

    work(50, 300)
    compiled.clear()
    work(53, 330)
    assert not compiled


@pytest.mark.parametrize("distribution", ["normal", "poisson"])
def test_the_default_pads_its_columns_to_no_effect(compiled, distribution):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 4))
    y = rng.poisson(np.exp(1 + X[:, 0] / 2))
    jr.fit(X, y, distribution=distribution)
    compiled.clear()
    model = jr.fit(X[:, :2], y, distribution=distribution)
    assert not compiled
    design = np.insert(X[:, :2], 0, 1, axis=1)
    exact = jr.solve_batch(design, [y], "adaptive", unpenalized=1, distribution=distribution)
    assert_allclose(model.coef, exact.coef[0, 1:], atol=1e-7)
    assert_allclose(model.k, exact.k[0], rtol=1e-5)


def test_only_so_many_programs_stay_in_memory(cache, monkeypatch):
    monkeypatch.setattr(programs, "MOST_PROGRAMS", 3)
    before = len(jax.devices()[0].client.live_executables())
    for k in range(1, 9):
        ridge(float(k))
    assert len(jax.devices()[0].client.live_executables()) <= before + 3


@pytest.mark.skipif(disk.executables is None, reason="this JAX stores no programs")
def test_the_disk_serves_only_whole_programs_that_compute_the_same(cache, compiled):
    ridge(1.0)
    assert len(compiled) == 2 and cache.stat().st_mode & 0o077 == 0
    programs._slots.clear()
    ridge(1.0)
    ridge(2.0)
    assert len(compiled) == 3
    for file in cache.iterdir():
        file.write_bytes(file.read_bytes()[:-20])
    for _ in range(2):  # the first mends them
        programs._slots.clear()
        ridge(1.0)
    assert len(compiled) == 5


@pytest.mark.skipif(disk.executables is None, reason="this JAX stores no programs")
def test_a_later_process_neither_traces_nor_compiles(cache):
    program = """
import sys, jax, jaxridge.running.disk as disk, jaxridge as jr
if sys.argv[1] == "later":
    disk.save = None
print(jr.fit(jr.datasets.tobacco(), "y", "RR").k)
assert jax.config.jax_compilation_cache_dir is None and not jax.config.jax_enable_x64
"""
    first, later = (
        subprocess.check_output([sys.executable, "-c", program, x]) for x in ("first", "later")
    )
    assert first == later


def test_the_plain_engine_is_not_served_the_tuned_ones_programs(cache, compiled):
    for form in ("cpu", "plain"):
        with using_form(form):
            jr.solve_batch(*data(30, 1), "OLS")
    assert len(set(compiled)) == 2


def test_the_disk_is_bounded_and_not_used_if_others_can_write_to_it(cache, monkeypatch):
    monkeypatch.setattr(disk, "MOST_BYTES", 1)
    ridge(1.0)
    assert not list(cache.glob("*"))
    if os.name == "posix" and disk.executables is not None:
        cache.chmod(0o777)
        assert disk.folder() is None


def test_long_work_shows_progress_to_someone_who_watches(monkeypatch, capsys):
    monkeypatch.setattr(progress, "PATIENCE", 0)
    monkeypatch.setenv("FORCE_COLOR", "1")
    jr.solve_batch(*data(31, 3), "HKB")
    assert not capsys.readouterr().err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    jr.solve_batch(*data(31, 3), "LW")
    assert "Fitting" in capsys.readouterr().err
