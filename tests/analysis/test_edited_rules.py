"""A fitted model never mixes its own results with those of a rule that was edited later."""

import numpy as np
import pytest

import jaxridge as jr


@pytest.mark.parametrize("distribution", ["normal", "poisson"])
def test_a_model_refuses_to_rerun_an_edited_rule(distribution):
    rng = np.random.default_rng(5)
    X = rng.normal(size=(40, 3))
    settings = {"k": 1.0}
    rule = jr.Estimator("mine", k=lambda c: settings["k"] + 0 * c.variance)
    model = jr.fit(X, rng.poisson(np.exp(1 + X[:, 0] / 2)), rule, distribution=distribution)
    assert model.bootstrap(20).k == pytest.approx(1)
    settings["k"] = 30.0
    for rerun in (lambda: model.bootstrap(20), lambda: model.tidy("shrunken")):
        with pytest.raises(ValueError, match="has changed since the fit"):
            rerun()
