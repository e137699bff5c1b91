"""Small real data sets. Each is a DataFrame whose last column is the response."""

from importlib import resources

import pandas as pd


def tobacco() -> pd.DataFrame:
    """Four constituents (`x1` to `x4`) of 30 tobacco blends, and the heat evolved (`y`).

    The first example of Yasin et al. (2021). The measurements are attributed to R. H. Myers,
    *Classical and Modern Regression with Applications*. These rows come from the GitHub repository
    Muhammad9742/Hybrid-Robust-Ridge-Regression, and reproduce the published eigenvalues.
    """
    return _load("tobacco.csv")


def longley() -> pd.DataFrame:
    """Six collinear series of the US economy from 1947 to 1962, and the number `employed`.

    Public domain. J. W. Longley (1967), "An Appraisal of Least Squares Programs for the Electronic
    Computer from the Point of View of the User", *Journal of the American Statistical Association*
    62, 819-841.
    """
    return _load("longley.csv")


def stackloss() -> pd.DataFrame:
    """21 days of a plant that oxidises ammonia, and the ammonia that escaped (`stack_loss`).

    Public domain. K. A. Brownlee (1965), *Statistical Theory and Methodology in Science and
    Engineering*, 2nd edition, Wiley.
    """
    return _load("stackloss.csv")


def cement() -> pd.DataFrame:
    """Hald's data: four compounds (`x1` to `x4`, in %) of 13 cements, and the heat evolved (`y`).

    H. Woods, H. H. Steinour and H. R. Starke (1932), "Effect of Composition of Portland Cement on
    Heat Evolved during Hardening", *Industrial and Engineering Chemistry* 24, 1207-1214; made known
    by A. Hald, *Statistical Theory with Engineering Applications*. The rows equal `MASS::cement`.
    """
    return _load("cement.csv")


def _load(name: str) -> pd.DataFrame:
    with resources.files(__name__).joinpath(name).open("rb") as file:
        return pd.read_csv(file)
