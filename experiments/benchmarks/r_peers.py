"""R's rlm, lmrob and glmrob, in a loop (Debian: r-cran-mass, r-cran-robustbase)."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

HAS_R = shutil.which("Rscript") is not None


def fit_in_r(method, X, Y):
    """The seconds that R's loop took and its coefficients, NaN where a fit raised an error."""
    X = np.broadcast_to(X, (*Y.shape, X.shape[-1]))
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "data")
        np.concatenate([Y[..., None], X], axis=-1).tofile(file)
        script = Path(__file__).with_suffix(".R")
        subprocess.run(["Rscript", script, method, file, *map(str, X.shape)], check=True)
        seconds, *coef = np.fromfile(file)
    return seconds, np.reshape(coef, (len(Y), -1))
