"""Every feature through Python and through the command: python -m benchmarks.interfaces

The inputs are simulated cells, which nothing was tuned to: 200 shapes, and the paper's 37,818.
The real movie is run too, without and with compiled kernels.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import shapespace as ss
from benchmarks.data import ROI_SET
from benchmarks.timing import describe_machine, measure_cost
from shapespace.io.export.outlines import write_vertex_table

SIZES = {
    200: {"replicates": 2, "movies": 1, "cells": 2, "frames": 25},
    37_818: {"replicates": 3, "movies": 3, "cells": 11, "frames": 191},
}


def list_commands(directory):
    study, cells = directory / "study", directory / "cells.parquet"
    return {
        "--help": ["--help"],
        "run": ["run", cells, "-o", study],
        "info": ["info", study],
        "update --clusters 3": ["update", study, "--clusters", "3"],
        "add (200 shapes)": ["add", study, directory / "more.parquet"],
        "export shapes .csv": ["export", study, "shapes", "-o", directory / "shapes.csv"],
        "export shapes .xlsx": ["export", study, "shapes", "-o", directory / "shapes.xlsx"],
        "export outlines .csv": ["export", study, "outlines", "-o", directory / "outlines.csv"],
        "export outlines .zip": ["export", study, "outlines", "-o", directory / "rois.zip"],
        "export map": ["export", study, "map", "-o", directory / "cells.shapemap"],
        "export figures": ["export", study, "figures", "-o", directory / "figures.zip"],
    }


def list_python_calls(directory, new_outlines):
    study = ss.Study.open(directory / "study")
    outlines, space, shapes = study.outlines, study.space, study.shapes
    return {
        "read_outlines": lambda: ss.read_outlines(directory / "cells.parquet"),
        "measure_features": lambda: ss.measure_features(outlines),
        "mean_shape": lambda: ss.mean_shape(outlines),
        "nearest_shapes (200)": lambda: ss.nearest_shapes(new_outlines, outlines),
        "fit, landmarks": lambda: ss.ShapeSpace(solver="landmarks").fit(outlines),
        "transform (200)": lambda: space.transform(new_outlines),
        "inverse_transform": lambda: space.inverse_transform([0, 0]),
        "find_regions": lambda: ss.find_regions(outlines, study.coordinates),
        "compare_groups": lambda: ss.compare_groups(shapes, "solidity"),
        "tail_events": lambda: ss.tail_events(ss.follow_tracks(shapes)),
        "an edit": lambda: study.corrections.exclude(shapes["shape_id"][0], "track"),
    }


def run_command(arguments, env=None):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run([sys.executable, "-m", "shapespace", *arguments], check=True, env=env, **quiet)


def time_real_movie():
    with tempfile.TemporaryDirectory() as directory:
        env = os.environ | {"NUMBA_CACHE_DIR": directory}
        for title in "first run, which compiles", "later runs":
            arguments = ["run", ROI_SET, "-o", Path(directory) / title]
            measurement = measure_cost(partial(run_command, arguments, env), children=True)
            print(
                f"MDA-MB-231, {title:<26}{measurement.seconds:7.2f} s {measurement.peak_gb:5.2f} GB"
            )


if __name__ == "__main__":
    print(describe_machine())
    time_real_movie()
    new_outlines = ss.simulate_experiment(**SIZES[200], seed=1).outlines
    for count, size in SIZES.items():
        print(f"{count:,} shapes")
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            write_vertex_table(ss.simulate_experiment(**size).outlines, directory / "cells.parquet")
            write_vertex_table(new_outlines, directory / "more.parquet")
            for title, arguments in list_commands(directory).items():
                measurement = measure_cost(partial(run_command, arguments), children=True)
                print(
                    f"  shapespace {title:<22}{measurement.seconds:7.2f} s "
                    f"{measurement.peak_gb:5.2f} GB"
                )
            for title, call in list_python_calls(directory, new_outlines).items():
                measurement = measure_cost(call, repeats=2)
                print(
                    f"  {title:<33}{measurement.seconds:7.3f} s {measurement.peak_gb:5.2f} GB",
                    flush=True,
                )
