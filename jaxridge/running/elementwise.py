"""A distribution's elementwise methods on NumPy arrays of any size, from one program each."""

import dataclasses
from typing import Any

import numpy as np

from jaxridge.distributions.checks import checked
from jaxridge.distributions.distribution import Distribution
from jaxridge.engine.pytrees import STATIC, pytree
from jaxridge.engine.unstable import float64
from jaxridge.running.programs import run_compiled

PART = 2048  # numbers in a launch


@pytree
@dataclasses.dataclass(frozen=True)
class _Method:
    name: str = dataclasses.field(metadata=STATIC)
    distribution: Distribution


def evaluate(distribution: Distribution, method: str, *arguments: Any) -> np.ndarray:
    """That method of the distribution, in float64, on arguments that broadcast."""
    if method in ("mean", "predictor") and distribution.is_linear:
        return np.asarray(arguments[0])
    arrays = np.broadcast_arrays(*arguments)
    shape, size = arrays[0].shape, arrays[0].size
    if size == 0:
        return np.zeros(shape)
    # Copies of the last numbers fill the last part.
    table = np.pad(np.array(arrays, float).reshape(-1, size), ((0, 0), (0, -size % PART)), "edge")
    with float64():
        call = _Method(method, checked(distribution, np.float64))
        parts = np.split(table, table.shape[1] // PART, axis=1)
        found = [run_compiled(_apply, call, *part, quick=True) for part in parts]
    return np.concatenate(found)[:size].reshape(shape)


def _apply(method: _Method, *arrays: Any) -> Any:
    return getattr(method.distribution, method.name)(*arrays) + 0 * arrays[0]
