import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from jaxridge import datasets


@pytest.fixture
def line():
    """Ten points near 1 + 2x, the last of them wild."""
    return np.arange(1.0, 11), np.array([3.1, 4.8, 7.2, 9.1, 10.7, 13.3, 14.9, 17.2, 18.8, 40])


@pytest.fixture
def tobacco():
    frame = datasets.tobacco()
    return frame.drop(columns="y"), frame.y


@pytest.fixture(scope="session")
def storages():
    """Each way to store a DataFrame's values."""
    return [
        lambda frame: frame,
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
        lambda frame: frame.astype(dict.fromkeys(frame.select_dtypes(exclude="category"), object)),
        lambda frame: pl.from_pandas(frame),
        lambda frame: pl.from_pandas(frame).lazy(),
        lambda frame: pa.table(frame.reset_index(drop=True)),
        lambda frame: pa.RecordBatch.from_pandas(frame, preserve_index=False),
        lambda frame: {name: column.array for name, column in frame.items()},
    ]
