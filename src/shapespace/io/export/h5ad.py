"""Write the shapes table as AnnData, for scanpy and related tools."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from shapespace.analysis.summaries import get_coordinate_columns, get_measurement_columns
from shapespace.core.errors import InputError
from shapespace.io.optional_imports import import_h5py


def write_h5ad(shapes: pd.DataFrame, settings: Mapping[str, object], path: Path) -> None:
    """Write measurements to X, coordinates to obsm, other columns to obs and settings to uns."""
    import_h5py(path.suffix)
    try:
        import anndata
    except ImportError:
        raise InputError(
            'Writing .h5ad requires AnnData. Install it with: pip install ".[anndata]"'
        ) from None
    if shapes["length_unit"].nunique() > 1:
        raise InputError(
            "Some movies are in µm and others in pixels, and one matrix cannot contain both. "
            "Set a pixel size for every movie, or export as .csv or .parquet."
        )
    measurement_columns = get_measurement_columns(shapes)
    coordinate_columns = get_coordinate_columns(shapes)
    annotations = shapes.drop(columns=[*measurement_columns, *coordinate_columns])
    for name in annotations.select_dtypes(exclude=["number", "bool"]).columns:
        codes, categories = pd.factorize(annotations[name])
        annotations[name] = pd.Categorical.from_codes(codes, _build_string_index(categories))
    annotations.index = _build_string_index(shapes["shape_id"])
    # In HDF5, a slash separates groups.
    annotations.columns = annotations.columns.str.replace("/", "\N{DIVISION SLASH}")
    scalar_settings = {
        name: value if isinstance(value, str | int | float) else json.dumps(value)
        for name, value in settings.items()
        if value is not None
    }
    anndata.AnnData(
        shapes[measurement_columns].to_numpy(np.float64, na_value=np.nan),
        obs=annotations,
        var=pd.DataFrame(index=_build_string_index(measurement_columns)),
        obsm={"X_shapespace": shapes[coordinate_columns].to_numpy(np.float64)},
        uns={"shapespace": scalar_settings},
    ).write_h5ad(path)


def _build_string_index(values: Iterable[object]) -> pd.Index:
    """Return an object-dtype index, since older AnnData does not support pandas' string dtypes."""
    return pd.Index(list(map(str, values)), dtype=object)
