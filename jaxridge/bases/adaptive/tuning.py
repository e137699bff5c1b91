"""Every constant that the default's results depend on."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Tuning:
    """The default's constants, as in `Adaptive(Tuning(false_discovery_rate=0.05))`.

    A *spread* is a robust standard deviation. *Distrust* is 1 up to `few_rows` rows, and falls to 0
    at `many_rows`: few rows cannot show that a long tail or a remote group is real.
    """

    few_rows: float = 100
    many_rows: float = 150

    # The prior of the slopes
    pooling: float = 3.3  # how strongly a column's prior variance follows the common one
    level_pooling: float = 1.0  # the same for a level of a factor
    generalised_pooling: float = 10.0  # the same for any column, where the model is not linear
    scepticism: float = 7.0  # imagined slopes of zero, against large ones that cancel each other
    large_signal: float = 1.5  # the prior variances' sum, in y's, at which half of those count
    least_noise: float = 0.1  # the share of a prediction's variance that counts as noise

    # Wrong values of x
    far: float = 4.0  # spreads from the median, within which no x is suspect
    x_score: float = 3.5  # the normal score under the column's own tail, beyond which one is
    x_tail_power: float = 4.5  # how fast that tail lengthens with the column's second moment
    magnified_tail: float = 3.0  # the factor on its shape, where a link magnifies an extrapolation
    gap: float = 2.0  # a value within this factor of a plausible one does not stand apart
    subpopulation: float = 0.15  # the share of far rows from which they are real
    absurd: float = 30.0  # spreads, beyond which one value that most far rows share is a code

    # The pilot fit
    tails: float = 4.0  # the degrees of freedom of Student's t for a good row's error
    outlier_odds: float = 0.03
    outlier_width: float = 5.0  # of the Cauchy law of an outlier's error, in spreads of y
    far_distance: float = 2.4  # in median distances, at which distrust doubles a row's variance
    central: float = 3.0  # standard deviations, within which a start trusts a value
    core: float = 1.1  # times the median squared distance, within which the other start does
    wide_prior: float = 400.0  # the second start's prior variances over the first's
    trusting_steps: int = 4  # with a start's own idea of the outliers
    pilot_steps: int = 9
    trial_cutoff: float = 7.0  # of the bisquare loss that chooses between the starts
    clear_gain: float = 0.7  # the ratio of those losses at which the core wins among many rows
    scattered: float = 1.2  # if its misfits' mean squared distance is at most this times all rows'

    # Tight clusters, with radii as shares of a cluster's distance from the medians
    tight: float = 0.15
    around: float = 0.5
    isolated: float = 0.4  # the share of the rows around it that must be tight by it
    largest_cluster: float = 0.3  # as a share of all rows

    # Which rows are kept
    first_cutoff: float = 3.0  # spreads of the pilot's residuals
    passes: int = 3
    dispersion_error: float = 6.0  # over √n: what a row's judgement adds to the log dispersion
    false_discovery_rate: float = 0.15
    generalised_false_discovery_rate: float = 0.04  # where the model is not linear
    leniency: float = 0.75  # what distrust adds to the normal score that rejects a row
    readmitted_weight: float = 0.1  # under distrust, of a kept row that the pilot rejected
    tail_rows: float = 40.0  # on one side, at which half of a tail's measured shape is believed
    suspect_cutoff: float = 2.0  # standard deviations of its residual, for a row with a suspect x
    ordinary_miss: float = 2.0  # standard deviations of y, up to which a residual may be a misfit
    spread_penalty: float = 10.0  # ridge's k in the regression of the residuals' sizes
    largest_size: float = 4.0  # in mean sizes, at which that regression clips them
    least_spread: float = 0.5  # in mean sizes, below which it predicts none
    most_rejected: float = 0.38  # where the model is not linear; otherwise a half
