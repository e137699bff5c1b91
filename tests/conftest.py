import os

import pytest
from hypothesis import settings

from jaxridge.engine.unstable import float64
from jaxridge.running.programs import QUICK_COMPILE

# The tests compile hundreds of programs and run each briefly, so they skip XLA's optimisations.
# `XLA_FLAGS= pytest` tests the optimised code.
os.environ.setdefault("XLA_FLAGS", " ".join(f"--{k}={v}".lower() for k, v in QUICK_COMPILE.items()))

os.environ["JAXRIDGE_CACHE"] = "off"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture
def x64():
    with float64():
        yield
