"""Studies whose replications are given, not simulated."""

import numpy as np

from jaxridge import Study
from jaxridge.study.measuring.measures import chosen_measures
from jaxridge.study.measuring.summaries import CellAccumulator, Piece, Totals


def study_with(design, names, losses, measures=()):
    """Every measure has these values, whose axes are cell, replication and estimator."""
    measures, summaries = chosen_measures(measures, ()), {}
    for cell, loss in zip(design.cells, np.array(losses, float), strict=True):
        none, accumulators = np.zeros(len(names)), CellAccumulator(measures, keep=False)
        totals = Totals(none, none[:, None], none + len(loss), none + len(loss))
        accumulators.add(Piece(0, names, {measure.source: loss.T for measure in measures}, totals))
        summaries[cell] = accumulators.summary()
    return Study(design, names, measures, summaries)
