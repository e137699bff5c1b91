"""`fit`: one call from a user's data to a result."""

import warnings
from typing import Any

from jaxridge.analysis.glm.model import GlmFit
from jaxridge.analysis.inputs.encoders import Missing
from jaxridge.analysis.observations import observe
from jaxridge.analysis.result import Fit
from jaxridge.analysis.runs import run_estimator
from jaxridge.analysis.scaling import Scaling, YScale, chosen_y_scale


def fit(
    X: Any,
    y: Any = None,
    estimator: Any = None,
    *,
    data: Any = None,
    intercept: bool = True,
    scaling: Scaling = "z",
    y_scale: YScale | None = None,
    frequency_weights: Any = None,
    inverse_variance_weights: Any = None,
    missing: Missing = "raise",
    distribution: Any = "normal",
    link: Any = None,
    offset: Any = None,
) -> Fit:
    """Fit a robust ridge regression, and give its coefficients in the data's own units.

    By default the columns are z-scored and y is scaled before shrinking, so no result depends on a
    unit or an origin. Constant or dependent columns get the minimum-norm fit and a warning. Bad
    input, and a fit that fails, raise ValueError.

    Args:
        X: An array, a DataFrame, or a formula such as "y ~ a + log(b) + C(site)".
        y: The response, unless X is a formula: an array, a Series, or a column's name. A Series
            is lined up with X by its index. The weights take the same forms.
        estimator: A name or an `Estimator`. By default "adaptive".
        data: The table that a formula reads.
        intercept: Fit an intercept, which is never shrunk. Without one, nothing is centred.
        scaling: The columns that the estimator sees, and that k refers to: "z"-scored, of "unit"
            length (about the mean, if there is an intercept), or as they are for "none".
        y_scale: Scale y by its "robust" spread, by its "sd" as the paper does, or by "none". The
            default is "robust" beside z-scored columns, and otherwise "none". It matters only to
            the plug-in MSE and to rules that depend on y's units, such as MTPM1 to MTPM6.
        frequency_weights: A row of weight 3 counts as three rows, and one of 0.5 as half a row.
        inverse_variance_weights: Precisions: a row of weight 4 has half the error's spread.
        missing: "raise" an error that names the place, or "drop" incomplete rows.
        distribution: Of y: a name in `DISTRIBUTIONS`, or a `Distribution`. Grouped binomial data
            are written "cbind(successes, failures) ~ x". Only a linear model's y is scaled.
        link: In place of the distribution's own: a name in `LINKS`, or a JAX function from η to
            the mean.
        offset: A known part of the linear predictor, such as the logarithm of an exposure.
    """
    observations = observe(
        X,
        y,
        data=data,
        intercept=intercept,
        frequency_weights=frequency_weights,
        inverse_variance_weights=inverse_variance_weights,
        missing=missing,
        distribution=distribution,
        link=link,
        offset=offset,
    )
    model = (Fit if observations.distribution.is_linear else GlmFit)(
        run_estimator(observations, estimator, chosen_y_scale(scaling, y_scale), scaling=scaling)
    )
    for caution in model.cautions:
        warnings.warn(caution, stacklevel=2)
    return model
