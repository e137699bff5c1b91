"""Users' code never hangs, and is never mistaken for what it was before an edit."""

import dataclasses
import importlib
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxridge import (
    Design,
    Distribution,
    Estimator,
    External,
    LeastSquares,
    load_study,
    solve_batch,
    sweep,
)
from jaxridge.engine.identity import is_seen
from jaxridge.engine.tracing import trace
from jaxridge.running import disk

# Each kind of code reads one number, which each kind of edit changes.
MODULE = """
import argparse, functools
import jax, jax.numpy as jnp, numpy as np
from jaxridge import Design, Estimator, External, LeastSquares, Loss, Measure
from jaxridge.study.designs import own
from jaxridge.study.designs.streams import fixed_settings
from jaxridge.study.entrants import Entrants
from jaxridge.study.measuring import meter
import helpers

GLOBAL, ARRAY, OPTIONS = {global}, np.array([0, {array}]), argparse.Namespace(size={namespace})
class Settings:
    size = {attribute}
def closed(size):
    return lambda: size
CLOSURE = closed({closure})

def number(default={default}):
    near = GLOBAL + ARRAY[1] + OPTIONS.size + Settings.size + CLOSURE() + default
    return near + helpers.size() + helpers.SIZE + {literal}

def step(i, k):
    return k + number()
@jax.jit
def jitted(k):
    return k * number()
class Cauchy(Loss):
    def weight(self, u):
        return 1 / (1 + (u / number()) ** 2)
def rare(X, y):  # no probe would see this
    return X[0] * (number() if y[0] == 12345 else 1)
def generator(key, cell):
    X = jax.random.normal(jax.random.key(7), (cell.n, cell.p))
    return X, number() * jax.random.normal(key, (cell.n,)), jnp.zeros(cell.p)
def errors(key, cell):
    return number() * jax.random.normal(key, (cell.n,))

ENTRANTS = [
    Estimator("rule", k=lambda c: number() * c.variance),
    Estimator("loop", k=lambda c: jax.lax.fori_loop(0, 3, step, c.variance)),
    Estimator("jitted", k=lambda c: jitted(c.variance)),
    Estimator("loss", base=Cauchy()),
    Estimator("base", base=lambda X, y: number() * jnp.linalg.solve(X.T @ X, X.T @ y)),
    External("external", functools.partial(rare)),
]

def digests():
    cell, drawn, noisy = (
        Design(n=20, p=4, rho=0.5, **more).cell()
        for more in (dict(), dict(generator=generator), dict(errors=errors))
    )
    with fixed_settings():
        entrants = Entrants(ENTRANTS, cell)
        found = dict((e.name, entrants.fingerprint(e, cell)) for e in ENTRANTS)
        found["measure"] = meter.fingerprint(Measure("m", lambda r: number() * r.k), cell)
        return found | dict(generator=own.fingerprint(drawn), errors=own.fingerprint(noisy))
"""
HELPERS = "SIZE = {constant}\ndef size():\n    return {helper}\n"
NUMBERS = dict.fromkeys(
    ("global", "array", "namespace", "attribute", "closure", "default", "literal"), 1.0
) | {"helper": 1.0, "constant": 1.0}


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes the user's modules, with some numbers changed, and loads them afresh."""

    def write(margin="", **changes):
        for name, text in (("helpers", HELPERS), ("rules", MODULE)):
            (tmp_path / f"{name}.py").write_text(margin + text.format(**NUMBERS | changes))
            importlib.invalidate_caches()
            module = importlib.reload(importlib.import_module(name))
        return module

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield write
    del sys.modules["helpers"], sys.modules["rules"]


def assert_all_differ(digests, others):
    assert not [kind for kind in digests if digests[kind] == others[kind]]


def test_every_edit_changes_every_kind_of_code(write):
    before = write().digests()
    assert all(map(is_seen, before.values()))
    for edit in NUMBERS:
        assert_all_differ(write(**{edit: 2.0}).digests(), before)
    rules = write(margin="# A comment, which moves every line.\nUNRELATED = 1\n")
    assert rules.digests() == before
    for owner, name in (
        (rules, "GLOBAL"),
        (rules.OPTIONS, "size"),
        (rules.Settings, "size"),
        (rules.helpers, "SIZE"),
    ):
        setattr(owner, name, 2.0)
        assert_all_differ(rules.digests(), before)
        setattr(owner, name, 1.0)
    assert rules.digests() == before


def test_a_new_process_agrees(write, tmp_path):
    script = "import json, rules; rules.GLOBAL = 2.0; print(json.dumps(rules.digests()))"
    here = write(**{"global": 2.0}).digests()
    write()
    places = os.pathsep.join(map(str, (tmp_path, Path(disk.__file__).parents[2])))
    there = subprocess.check_output(
        [sys.executable, "-B", "-c", script],
        env=os.environ | {"PYTHONPATH": places},
    )
    assert json.loads(there) == here


def test_workers_run_a_module_as_it_is_now(write):
    data = [(np.ones((20, 4)), np.full(20, y)) for y in (0, 12345)]

    def slope(rules):
        return External("e", rules.rare).fit_each(data, False).coef[1, 1]

    assert slope(write()) == 9
    assert slope(rules := write(helper=2.0)) == 10
    rules.helpers.SIZE = 5.0
    assert slope(rules) == 14


def test_what_cannot_be_seen_through_is_run_again_and_the_rest_is_kept(design, tmp_path):
    one, lock = dataclasses.replace(design, rho=0.5, sigma=3, outliers=0), threading.Lock()
    locked = External("locked", lambda X, y: np.full(4, 1.0 * lock.locked()))
    first = sweep(one, ["zero", locked], out=tmp_path).table.mse
    with lock, pytest.warns(UserWarning, match="results of 'locked' are set aside"):
        again = sweep(one, locked, out=tmp_path).table.mse[0]
    assert first[1] == pytest.approx(1) and again != pytest.approx(1)
    assert load_study(tmp_path).table.mse.tolist() == [first[0], again]


def test_a_distribution_is_known_by_what_it_computes(tmp_path):
    def geometric(y, mean, dispersion):
        return y * jnp.log(stretch * mean) - (y + 1) * jnp.log1p(stretch * mean)

    def grow(name):
        law = Distribution(name, geometric, "counts")
        design = Design(n=20, p=4, rho=0.5, distribution=law, replications=100)
        sweep(design, "zero", out=tmp_path)

    stretch = 1.0
    grow("mine")
    grow("mine")
    stretch = 1.5
    with pytest.raises(ValueError, match=r"link that has since changed \(mine\)"):
        grow("mine")
    stretch = 1.0
    grow("other")
    assert load_study(tmp_path).table.distribution.tolist() == ["mine", "other"]


def test_a_probe_sees_files_and_chance(tmp_path):
    external = External("e", lambda X, y: np.loadtxt(tmp_path / "slopes"))
    found = []
    for slope in (1, 1, 2):
        np.savetxt(tmp_path / "slopes", np.full(4, slope))
        found.append(external.fingerprint(20, 4))
    assert found[0] == found[1] != found[2]
    assert not is_seen(External("e", lambda X, y: np.random.normal(size=4)).fingerprint(20, 4))


def test_lapack_gets_one_matrix_at_a_time(x64):
    def mixed(X, y):
        pairs = jax.vmap(jnp.linalg.inv)(jnp.stack([X.T @ X, X.T @ X + 1]))
        refine = lambda _, b: jnp.linalg.solve(X.T @ X, X.T @ y + b)  # noqa: E731
        return jax.lax.fori_loop(0, 2, refine, pairs.sum(0) @ jnp.linalg.lstsq(X, y)[0])

    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(7, 9, 3)), rng.normal(size=(7, 9))
    traced = trace(mixed, X[0], Y[0])
    batched = jax.jit(jax.vmap(traced))
    calls = [line for line in batched.lower(X, Y).as_text().splitlines() if "@lapack" in line]
    assert calls and not [line for line in calls if "7x" in line or "2x3x3" in line]
    ours, plain = (jax.value_and_grad(lambda X, y, f=f: f(X, y).sum()) for f in (traced, mixed))
    for found, expected in zip(
        jax.jit(jax.vmap(ours))(X, Y), jax.jit(plain)(X[5], Y[5]), strict=True
    ):
        np.testing.assert_allclose(found[5], expected)


def test_a_callback_is_refused():
    def rule(c):
        return jax.pure_callback(np.sqrt, c.variance, c.variance)

    with pytest.raises(ValueError, match="a callback cannot run here"):
        solve_batch(np.eye(20, 4), np.ones((1, 20)), Estimator("e", rule, base=LeastSquares()))


def test_a_base_for_the_columns_with_an_intercept_is_stored(tmp_path):
    design = Design(n=20, p=4, rho=0.5, intercept=1, replications=400)
    zeros = Estimator("zeros", base=lambda X, y: jnp.zeros(5))
    assert sweep(design, zeros, out=tmp_path).table.mse[0] == pytest.approx(1)


REFITS = """
import shutil, sys
import jax, numpy as np
from jaxridge import solve_batch
from jaxridge.running import programs
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
for attempt in range(3):
    programs._slots.clear()
    jax.clear_caches()
    assert abs(solve_batch(np.arange(9.0)[:, None], [np.arange(9.0)], "OLS").coef - 1) < 1e-9
    if attempt == 0:
        shutil.rmtree(sys.argv[1])
    elif attempt == 1:
        assert not list(programs.disk.folder().iterdir())
"""


def test_a_program_from_jaxs_own_cache_is_not_saved_again(tmp_path, monkeypatch):
    monkeypatch.delenv("JAXRIDGE_CACHE")
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    subprocess.run([sys.executable, "-c", REFITS, tmp_path / "programs"], check=True)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(disk.platformdirs, "user_cache_dir", lambda name: tmp_path / name)
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "gs://jax-cache")
    assert disk.folder() == tmp_path / "jaxridge" / "programs" and not Path("gs:").exists()
