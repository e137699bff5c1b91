import os
import tempfile

import pytest
from hypothesis import settings

from jaxridge.engine.unstable import float64
from jaxridge.running import programs

# The tests compile hundreds of programs and run each briefly, so they skip XLA's optimisations.
# `XLA_FLAGS= pytest` tests the optimised code.
_flags = (f"--{name}={value}".lower() for name, value in programs.QUICK_COMPILE.items())
os.environ.setdefault("XLA_FLAGS", " ".join(_flags))

# The workers of one run share their programs, and leave the user's cache alone.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory()
    os.environ["JAXRIDGE_CACHE"] = _cache.name

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """No program is in memory or on disk yet, and none outlives the test."""
    monkeypatch.setenv("JAXRIDGE_CACHE", str(tmp_path))
    monkeypatch.setattr(programs, "_slots", type(programs._slots)())
    return tmp_path / "programs"


@pytest.fixture
def x64():
    with float64():
        yield
