import numpy as np
import pandas as pd

import shapespace as ss


def make_track_table(coordinates, *, interval=5.0, movie="a", **columns):
    """Return a shapes table for coordinates of shape (n_tracks, n_frames, n_coordinates).

    x and y equal the first and last coordinate.
    """
    track_count, frame_count, coordinate_count = coordinates.shape
    points = coordinates.reshape(-1, coordinate_count)
    tracks, frames = np.indices((track_count, frame_count)).reshape(2, -1)
    table = {
        "shape_id": np.arange(len(points)),
        "movie": movie,
        "track": tracks,
        "frame": frames,
        "time": frames * interval,
        "x": points[:, 0],
        "y": points[:, -1],
        "frame_interval": interval,
        "time_unit": "min",
        "length_unit": "µm",
    }
    return pd.DataFrame(table | make_coordinate_columns(points) | columns)


def make_shapes_table(outlines, coordinates=None):
    """Return a study's shapes table. By default, three features substitute for the coordinates."""
    features = ss.measure_features(outlines)
    if coordinates is None:
        coordinates = features[["irregularity", "solidity", "axis_ratio"]].to_numpy()
    return outlines.table.assign(**features, **make_coordinate_columns(coordinates))


def make_coordinate_columns(coordinates):
    return {f"dc{index + 1}": values for index, values in enumerate(coordinates.T)}


def simulate_phases(
    seed,
    *,
    track_count=60,
    frame_count=150,
    coordinate_count=5,
    mean_dwell=40,
    drift=1.5,
    autocorrelation=0.2,
):
    """Return coordinates and true phases: drift, a random walk, or reversion to a fixed point."""
    rng = np.random.default_rng(seed)
    coordinates = np.zeros((track_count, frame_count, coordinate_count))
    phases = np.zeros((track_count, frame_count), int)
    scales = 0.7 ** np.arange(coordinate_count)  # later coordinates vary less, as on a real map
    for track in range(track_count):
        phase, remaining_frames, point = rng.integers(3), 0, np.zeros(coordinate_count)
        noise = scales * rng.lognormal(0, 0.5)
        for frame in range(frame_count):
            if remaining_frames == 0:
                phase = (phase + rng.integers(1, 3)) % 3
                remaining_frames = rng.integers(mean_dwell / 2, 1.5 * mean_dwell)
                centre, velocity = point, rng.normal(size=coordinate_count) * scales
                velocity *= drift * np.linalg.norm(noise) / np.linalg.norm(velocity)
            mean = (point + velocity, point, centre + autocorrelation * (point - centre))[phase]
            point = mean + rng.normal(size=coordinate_count) * noise
            remaining_frames -= 1
            coordinates[track, frame], phases[track, frame] = point, phase
    return coordinates, phases


def run_dynamics(outlines, shapes=None, *options, metric="bam", **keywords):
    shapes = make_shapes_table(outlines) if shapes is None else shapes
    return ss.analyse_dynamics(shapes, outlines, metric, *options, **keywords)


def get_comparison_row(result, value):
    return result.comparisons.set_index("value").loc[value]
