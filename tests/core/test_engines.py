"""The tuned engine against the plain one, each in a process with XLA's optimisation on."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxridge

PROGRAM = """
import pickle, sys
import numpy as np
import jaxridge as jr

rng = np.random.default_rng(0)
X = rng.normal(size=(700, 22, 3)) + rng.normal(size=(700, 22, 1))
Y = X[0].sum(1) + rng.standard_t(2, (700, 22))
ragged = np.arange(22) < rng.integers(15, 23, (700, 1))
mine = jr.Estimator("mine", k=lambda c: c.variance * c.dof / c.coef**2)
found = [jr.solve_batch(X[0], Y, ["MTPM4", mine]), jr.solve_batch(X, Y, "M", weights=ragged)]
sys.stdout.buffer.write(pickle.dumps([(x.coef, x.status) for x in found]))
"""
# A JAX release might drop any of these.
WITHOUT_UNSTABLE_JAX = """
import sys, jax
from jax.interpreters import mlir
del mlir.register_lowering
for name in ("jax.extend", "jax.extend.core", "jax.experimental.serialize_executable"):
    sys.modules[name] = None
"""


def solutions(prelude="", **settings):
    environment = os.environ | {"XLA_FLAGS": "", "JAXRIDGE_CACHE": "off"} | settings
    command = [sys.executable, "-c", prelude + PROGRAM]
    return pickle.loads(subprocess.check_output(command, env=environment))


@pytest.fixture(scope="module")
def plain():
    return solutions(JAXRIDGE_ENGINE="plain")


def test_the_tuned_engine_gives_the_plain_ones_answers_even_without_unstable_jax(plain):
    quick = os.environ["XLA_FLAGS"]
    for found in (solutions(), solutions(WITHOUT_UNSTABLE_JAX, XLA_FLAGS=quick)):
        for (coef, status), (expected, expected_status) in zip(found, plain, strict=True):
            assert_array_equal(status, expected_status)
            assert_allclose(coef, expected, rtol=1e-6, atol=1e-6)


def test_tuning_and_unstable_jax_stay_in_the_engine():
    package = Path(jaxridge.__file__).parent
    for file in package.rglob("*.py"):
        text, place = file.read_text("utf-8"), file.relative_to(package).as_posix()
        if place != "engine/unstable.py":
            assert not any(
                f"jax.{x}" in text for x in ("extend", "interpreters", "experimental", "_src")
            ), place
        if place.startswith(("bases/", "estimators/")):
            assert not any(x in text for x in (" stored(", "on_gpu(", "one_kernel(")), place
