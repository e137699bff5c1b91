"""The standard errors of a shrunken estimate, as papers on shrinkage report them."""

import jax
import numpy as np

from jaxridge.analysis.runs import Run
from jaxridge.bases.status import Status
from jaxridge.engine.unstable import float64
from jaxridge.estimators.canonical import canonical_form, shrunken_block
from jaxridge.running.batch import run as run_batch

NOTE = (
    "The standard errors are those of the shrunken estimate at its k, q and d, as if these were "
    "fixed. They ignore the bias, so they give no valid test or interval."
)


def shrunken_errors(run: Run) -> np.ndarray:
    """Of the intercept and the slopes. At a fixed k the estimate is Mb, with the covariance MCM'.

    They are NaN for an estimator with its own `coef`, which need be no linear map.
    """
    run.require_unchanged()
    seen, estimator = run.standardised, run.estimator
    if estimator.coef is not None:
        return np.full(1 + run.data.X.shape[1], np.nan)
    details = run_batch(estimator, seen.batch, seen.options, ("frame", "covariance"))[1]
    frame, covariance = jax.tree.map(lambda x: x[0], (details["frame"], details["covariance"]))
    _, r, r_inverse = frame.basis
    if run.penalties.any():  # the sandwich v A⁻¹ (A − K) A⁻¹, where A holds the penalty K
        inverse = r_inverse @ r_inverse.T
        covariance = frame.variance * (inverse - inverse * run.penalties @ inverse)
    is_inside = run.penalties.any() and not run.own_base.penalises  # ridge without a base fit
    if estimator.shrinks and not is_inside and run.solution.status == Status.OK:
        with float64():
            frame = jax.device_put(frame)
            c = canonical_form(shrunken_block(frame)[0], frame)
            factors = estimator.shrinkage(c).factors
            slopes = jax.vmap(c.shrunk, (0, None), 1)(jax.numpy.eye(c.p), factors)
        moved = r.copy()  # R · M: an intercept keeps its coordinate, and so follows the slopes
        moved[-c.p :, -c.p :] @= np.asarray(slopes)
        shrinking = r_inverse @ moved
        covariance = shrinking @ covariance @ shrinking.T
    to_units = seen.to_units(np.eye(len(r)))
    variances = np.sum(to_units * (covariance @ to_units), axis=0)
    return np.sqrt(np.maximum(variances, 0)) * seen.response.spread
