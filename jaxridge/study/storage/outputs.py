"""Whether writing a study's tables would lose figures that a folder holds."""

import io
from pathlib import Path

import pandas as pd


def refuse_to_shrink(file: Path, text: str) -> None:
    """Raise ValueError unless the new `results.csv` covers all that the file does."""
    if file.exists() and not _covers(_read(io.StringIO(text)), file):
        raise ValueError(
            f"{file} holds results that this study lacks; choose another folder, or pass "
            "replace=True"
        )


def _covers(new: pd.DataFrame, file: Path) -> bool:
    try:
        old = _read(file)
        keys = list(old.columns[: list(old.columns).index("estimator") + 1])
        new_counts, old_counts = (
            side.replications.astype(int).groupby([_level(side[key]) for key in keys]).max()
            for side in (new, old)
        )
    except (ValueError, KeyError, AttributeError):  # no table of ours, or one with other factors
        return False
    return set(old) <= set(new) and bool((new_counts.reindex(old_counts.index) >= old_counts).all())


def _level(texts: pd.Series) -> pd.Series:
    return texts.str.removesuffix(".0")


def _read(source: Path | io.StringIO) -> pd.DataFrame:
    return pd.read_csv(source, dtype=str, keep_default_na=False)
