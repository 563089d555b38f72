"""Agreement of the map, and of simpler shape descriptors, with the distance between outlines."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import fft

from shapespace.analysis.regions.geometric import validate_outline_coordinates
from shapespace.core.errors import InputError
from shapespace.core.parallel import map_tasks, split_range
from shapespace.distance.pairwise import compute_paired_distances, fill_distance_matrix
from shapespace.distance.tiles import Metric, get_metric
from shapespace.embedding.reference import encode_tracks
from shapespace.outlines.features import measure_features
from shapespace.outlines.outlines import Outlines

COMPARED_FEATURES = ["solidity", "radius_ratio"]
_MAX_MEASURED_SHAPES = 2000
_PAIRS_PER_SHAPE = 10
_MAX_SEARCHED_SHAPES = 8000
_QUERY_QUANTILES = (0.3, 0.8, 0.95, 0.99)  # of coordinate 1: from common to elongated shapes
_MATCHES_PER_QUERY = 5


@dataclass(frozen=True, eq=False)
class Fidelity:
    """The result of `check_fidelity`. Every table comes from a seeded sample of the shapes.

    Attributes
    ----------
    features : pandas.DataFrame
        A row per sampled shape: ``shape_id``, ``region``, ``solidity`` and ``radius_ratio``.
    pairs : pandas.DataFrame
        A row per sampled pair: ``first_id``, ``second_id``, ``distance`` (between the outlines),
        ``map_distance`` and ``feature_distance``.
    fits : pandas.DataFrame
        The regressions of ``map_distance`` and ``feature_distance`` on ``distance``: ``measure``,
        ``r``, ``r_squared``, ``slope`` and ``intercept``.
    classes : pandas.DataFrame
        The `class_distances` of the regions.
    matches : pandas.DataFrame
        Query shapes and their nearest matches: ``query_id``, ``method`` (``"query"``,
        ``"outline"`` or ``"spectrum"``), ``rank``, ``shape_id`` and ``distance``.
    match_nodes : numpy.ndarray, shape (len(matches), 512)
        The outline of each row of ``matches``.
    n_searched : int
        The number of shapes that were searched for matches.
    """

    features: pd.DataFrame
    pairs: pd.DataFrame
    fits: pd.DataFrame
    classes: pd.DataFrame
    matches: pd.DataFrame
    match_nodes: np.ndarray
    n_searched: int


class _LineFit(NamedTuple):
    """A row of ``Fidelity.fits``."""

    measure: str
    r: float = np.nan
    r_squared: float = np.nan
    slope: float = np.nan
    intercept: float = np.nan


def check_fidelity(
    outlines: Outlines,
    coordinates: ArrayLike,
    regions: ArrayLike,
    *,
    metric: str = "bam",
    reflection: bool = False,
    random_state: int = 0,
) -> Fidelity:
    """Compare the outline distance with coordinates 1 and 2, two features and Fourier descriptors.

    Parameters
    ----------
    outlines : Outlines
        The shapes on the map.
    coordinates : array_like, shape (n_shapes, n_coordinates)
        Their map coordinates.
    regions : array_like of int, shape (n_shapes,)
        Each shape's region, numbered from 1.
    metric : {"bam", "elastic"}
        The distance between outlines, as in `pairwise_distances`.
    reflection : bool
        Whether a shape and its mirror image are identical.
    random_state : int
        The seed of the samples.

    Returns
    -------
    Fidelity
        Sampled pairs and their regressions, distances by region, and nearest matches.

    Raises
    ------
    InputError
        If ``coordinates`` or ``regions`` does not have one row per shape.
    """
    coordinates = validate_outline_coordinates(outlines, coordinates)
    distance_metric = get_metric(metric, reflection)
    classes = class_distances(
        outlines, regions, metric=metric, reflection=reflection, random_state=random_state
    )
    rng = np.random.default_rng(random_state)
    search_count = min(len(outlines), _MAX_SEARCHED_SHAPES)
    searched_rows = rng.choice(len(outlines), search_count, replace=False)
    measured_rows = searched_rows[:_MAX_MEASURED_SHAPES]
    sample = outlines[measured_rows]
    features = measure_features(sample)[COMPARED_FEATURES].reset_index(drop=True)
    pairs = _compare_pairs(
        distance_metric, sample, coordinates[measured_rows, :2], features.to_numpy(float)
    )
    matches, matched_rows = _find_matches(
        distance_metric, outlines, np.sort(searched_rows), coordinates[:, 0]
    )
    sample_regions = np.asarray(regions)[measured_rows]
    return Fidelity(
        features=sample.table[["shape_id"]].assign(region=sample_regions).join(features),
        pairs=pairs,
        fits=pd.DataFrame(
            [_fit_line(pairs, name) for name in ("map_distance", "feature_distance")]
        ),
        classes=classes,
        matches=matches,
        match_nodes=np.array(outlines.nodes[matched_rows]),
        n_searched=search_count,
    )


def class_distances(
    outlines: Outlines,
    labels: ArrayLike,
    *,
    metric: str = "bam",
    reflection: bool = False,
    n_pairs: int = 2000,
    random_state: int = 0,
) -> pd.DataFrame:
    """Sample the distances of pairs of shapes within classes and between classes.

    Parameters
    ----------
    outlines : Outlines
        The shapes.
    labels : array_like, shape (n_shapes,)
        Each shape's class. Shapes with a missing label are excluded.
    metric : {"bam", "elastic"}
        The distance between outlines, as in `pairwise_distances`.
    reflection : bool
        Whether a shape and its mirror image are identical.
    n_pairs : int
        The size of each of the two samples. Pairs are drawn uniformly, with replacement.
    random_state : int
        The seed of the samples.

    Returns
    -------
    pandas.DataFrame
        A row per pair: ``first_id``, ``second_id``, ``first_class``, ``second_class``,
        ``same_class`` and ``distance``. A sample is omitted if no such pair exists.

    Raises
    ------
    InputError
        If ``labels`` does not have one value per shape.
    """
    label_series = pd.Series(labels)
    if len(label_series) != len(outlines):
        raise InputError(
            f"{len(outlines):,} shapes need as many labels, not {len(label_series):,}."
        )
    codes, class_names = pd.factorize(label_series)
    first, second = _sample_class_pairs(codes, n_pairs, np.random.default_rng(random_state))
    shape_ids = outlines.table["shape_id"].to_numpy()
    distance_metric = get_metric(metric, reflection)
    return pd.DataFrame(
        {
            "first_id": shape_ids[first],
            "second_id": shape_ids[second],
            "first_class": class_names[codes[first]],
            "second_class": class_names[codes[second]],
            "same_class": codes[first] == codes[second],
            "distance": compute_paired_distances(distance_metric, outlines.nodes, first, second),
        }
    )


def _sample_class_pairs(codes: np.ndarray, n_pairs: int, rng: np.random.Generator) -> np.ndarray:
    """Return the rows of within-class pairs, then between-class pairs, as an array of 2 rows.

    ``codes`` holds each shape's class from 0, or −1 for none.
    """
    sorted_rows = np.argsort(codes, kind="stable")[(codes < 0).sum() :]
    class_sizes = np.bincount(codes[sorted_rows])
    class_starts = class_sizes.cumsum() - class_sizes
    partner_counts_by_kind = {True: class_sizes - 1, False: len(sorted_rows) - class_sizes}
    samples = [np.empty((2, 0), np.intp)]
    for same_class, partner_counts in partner_counts_by_kind.items():
        if (pair_counts := class_sizes * partner_counts).any():
            classes = rng.choice(len(class_sizes), n_pairs, p=pair_counts / pair_counts.sum())
            starts, sizes = class_starts[classes], class_sizes[classes]
            members, offsets = rng.integers(sizes), rng.integers(partner_counts[classes])
            partners = starts + ((members + 1 + offsets) % sizes if same_class else sizes + offsets)
            samples.append(sorted_rows[np.stack([starts + members, partners % len(sorted_rows)])])
    return np.hstack(samples)


def _compare_pairs(
    metric: Metric, sample: Outlines, coordinates: np.ndarray, features: np.ndarray
) -> pd.DataFrame:
    """Return ``Fidelity.pairs``, pairing each shape of a shuffled ``sample`` with the next few."""
    offsets = np.arange(1, min(_PAIRS_PER_SHAPE, len(sample) - 1) + 1)
    first = np.repeat(np.arange(len(sample)), len(offsets))
    second = first + np.tile(offsets, len(sample))
    in_range = second < len(sample)
    first, second = first[in_range], second[in_range]
    shape_ids = sample.table["shape_id"].to_numpy()
    return pd.DataFrame(
        {
            "first_id": shape_ids[first],
            "second_id": shape_ids[second],
            "distance": compute_paired_distances(metric, sample.nodes, first, second),
            "map_distance": np.linalg.norm(coordinates[first] - coordinates[second], axis=1),
            "feature_distance": np.linalg.norm(features[first] - features[second], axis=1),
        }
    )


def _fit_line(pairs: pd.DataFrame, column: str) -> _LineFit:
    """Regress ``column`` on ``distance`` by least squares. NaN if either is constant."""
    x, y = pairs[["distance", column]].dropna().to_numpy(float).T
    if not (len(x) > 1 and np.ptp(x) > 0 and np.ptp(y) > 0):
        return _LineFit(column)
    r = np.corrcoef(x, y)[0, 1]
    slope = r * y.std() / x.std()
    return _LineFit(column, r, r**2, slope, y.mean() - slope * x.mean())


def _find_matches(
    metric: Metric, outlines: Outlines, searched_rows: np.ndarray, first_coordinate: np.ndarray
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return ``Fidelity.matches`` within ``searched_rows``, and each match's row in ``outlines``.

    The queries are the shapes at ``_QUERY_QUANTILES`` of ``first_coordinate``.
    """
    nodes, table = outlines.nodes[searched_rows], outlines.table.iloc[searched_rows]
    query_ranks = np.unique((np.array(_QUERY_QUANTILES) * len(nodes)).astype(int))
    queries = np.argsort(first_coordinate[searched_rows], kind="stable")[query_ranks]
    outline_distances = np.empty((len(nodes), len(queries)), np.float32)
    fill_distance_matrix(outline_distances, metric, nodes, nodes[queries])
    query_spectra = _compute_amplitude_spectra(nodes[queries])

    def compare_spectra(rows: slice) -> np.ndarray:
        differences = _compute_amplitude_spectra(nodes[rows])[:, None] - query_spectra
        norms: np.ndarray = np.linalg.norm(differences, axis=2)
        return norms

    spectrum_distances = np.vstack(list(map_tasks(compare_spectra, split_range(len(nodes), 256))))
    track_codes = encode_tracks(table)
    records = []
    for column, query in enumerate(queries):
        records.append((query, "query", 0, query, 0.0))
        for method, distances in ("outline", outline_distances), ("spectrum", spectrum_distances):
            order = np.argsort(distances[:, column], kind="stable")
            order = order[track_codes[order] != track_codes[query]]
            # Allow one match per track, since all matches would otherwise be frames of one cell.
            order = order[~pd.Series(track_codes[order]).duplicated().to_numpy()]
            records += [
                (query, method, rank, row, outline_distances[row, column])
                for rank, row in enumerate(order[:_MATCHES_PER_QUERY], start=1)
            ]
    # Until the return, query_id and shape_id hold indices into searched_rows.
    matches = pd.DataFrame(records, columns=["query_id", "method", "rank", "shape_id", "distance"])
    query_indices, match_indices = matches["query_id"], matches["shape_id"]
    shape_ids = table["shape_id"].to_numpy()
    return (
        matches.assign(query_id=shape_ids[query_indices], shape_id=shape_ids[match_indices]),
        searched_rows[match_indices],
    )


def _compute_amplitude_spectra(nodes: np.ndarray) -> np.ndarray:
    """Return the Fourier magnitudes, which give far better matches than the power spectrum."""
    magnitudes: np.ndarray = np.abs(fft.fft(nodes, norm="forward"))
    return magnitudes
