"""A simulated experiment, analysed from its pixels as a real one would be."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import tifffile

from shapespace.core.errors import StudyError
from shapespace.core.parallel import run_tasks
from shapespace.settings import Settings
from shapespace.simulate.behaviour import CONTROL, KNOCK_DOWN
from shapespace.simulate.experiment import Simulation, simulate_experiment
from shapespace.simulate.render import RenderedMovie
from shapespace.study.pipeline import run_pipeline
from shapespace.study.storage.manifest import StudyInput
from shapespace.study.storage.store import open_transaction

# A strong effect, since the demo must be small enough to run in seconds.
_KNOCK_DOWN = replace(
    KNOCK_DOWN, tail_share=0.2, retraction_um_per_min=2 * CONTROL.retraction_um_per_min
)


def create_demo_study(directory: Path, seed: int) -> None:
    """Create a study of simulated movies, which are stored inside it with their sample sheet."""
    with open_transaction(directory) as store:
        if store.manifest.sources and not store.manifest.simulated:
            raise StudyError(
                f"{directory} holds a study of your own data. Choose another directory."
            )
        simulation = simulate_experiment(
            conditions=[CONTROL, _KNOCK_DOWN],
            replicates=4,
            movies=1,
            cells=8,
            frames=40,
            pixel_size=1.0,
            seed=seed,
        )
        sheet_path = _write_experiment(simulation, store.directory / "simulated-movies", seed)
        inputs = [StudyInput(location=store.create_location(sheet_path))]
        run_pipeline(store, inputs, Settings(), "run", simulated=True)


def _write_experiment(simulation: Simulation, directory: Path, seed: int) -> Path:
    """Write the movies and their sample sheet, and return the sheet's path."""
    directory.mkdir(exist_ok=True)
    sheet = simulation.table[["movie", "condition", "replicate"]].drop_duplicates()

    def write_movie(name: str) -> None:
        movie = RenderedMovie(simulation, name, seed=seed)
        tifffile.imwrite(
            directory / f"{name}.tif",
            np.array([movie.image(frame) for frame in range(len(movie))]),
            metadata={"axes": "TYX"},
            compression="zlib",
            compressionargs={"level": 1},
            predictor=True,
        )

    run_tasks(write_movie, list(sheet["movie"]), step="Simulating movies")
    sheet.insert(0, "file", sheet.pop("movie") + ".tif")
    sheet = sheet.assign(pixel_size=simulation.pixel_size, frame_interval=simulation.frame_interval)
    sheet.to_csv(directory / "samples.csv", index=False)
    return directory / "samples.csv"
