"""Time and memory of each stage of a whole run: python -m benchmarks.scale [SHAPES...]

Each size runs in a process of its own, on a sample sheet of Parquet outline tables. With
--one-file, all shapes are in one table.
"""

import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

import shapespace as ss
from benchmarks.data import deform_nodes, load_real_cells
from benchmarks.timing import describe_machine, measure_cost
from shapespace.study import pipeline, reporting
from shapespace.study.storage.store import Store

SHAPES_PER_MOVIE = 5000
FRAMES = 50
RARE_EVERY = 1000


def write_inputs(directory, count):
    """Write movies of deformed real cells, of which one in a thousand is a five-armed star."""
    real = load_real_cells(19_000).nodes
    angles = np.linspace(0, -2 * np.pi, 512, endpoint=False)
    star = ss.Outlines.from_polygons(
        [((1 + 0.6 * np.cos(5 * angles)) * np.exp(1j * angles)).view(float).reshape(-1, 2)]
    )
    rows = []
    for movie in range(count // SHAPES_PER_MOVIE):
        nodes = deform_nodes(
            np.roll(real, -movie * SHAPES_PER_MOVIE, axis=0), SHAPES_PER_MOVIE, seed=movie
        )
        nodes[::RARE_EVERY] = deform_nodes(star.nodes, SHAPES_PER_MOVIE // RARE_EVERY, seed=movie)
        track, frame = np.divmod(np.arange(SHAPES_PER_MOVIE), FRAMES)
        steps = np.random.default_rng(movie).normal(
            0, 1.5, (SHAPES_PER_MOVIE // FRAMES, FRAMES, 2)
        ) @ [1, 1j]
        centres = 200 * (track % 10 + 1j * (track // 10)) + steps.cumsum(axis=1).ravel()
        points = (150 * nodes[:, ::4] + centres[:, None]).ravel()
        shapes = pd.DataFrame(
            {
                "shape_id": movie * SHAPES_PER_MOVIE + np.arange(SHAPES_PER_MOVIE),
                "track": track,
                "frame": frame,
            }
        )
        table = shapes.loc[shapes.index.repeat(128)].assign(x=points.real, y=points.imag)
        table.to_parquet(directory / f"movie{movie}.parquet", index=False)
        rows.append(
            (f"movie{movie}.parquet", ["control", "drug"][movie % 2], movie // 2 % 3, 0.65, 5)
        )
    columns = ["file", "condition", "replicate", "pixel_size", "frame_interval"]
    pd.DataFrame(rows, columns=columns).to_csv(directory / "sheet.csv", index=False)


def join_inputs(directory):
    sheet, writer = pd.read_csv(directory / "sheet.csv"), None
    for row in sheet.itertuples():
        columns = {"movie": row.file, "condition": row.condition, "replicate": row.replicate}
        table = pa.table(pd.read_parquet(directory / row.file).assign(**columns))
        writer = writer or parquet.ParquetWriter(directory / "all.parquet", table.schema)
        writer.write_table(table)
        (directory / row.file).unlink()
    writer.close()
    joined = sheet[["file", "pixel_size", "frame_interval"]][:1].assign(file="all.parquet")
    joined.to_csv(directory / "sheet.csv", index=False)


def run_benchmark(directory):
    measurements = defaultdict(list)

    def wrap_with_timer(function, name=None):
        def call_and_measure(*arguments, **keywords):
            measurement = measure_cost(lambda: function(*arguments, **keywords))
            measurements[name or arguments[1].partition("-")[0]].append(measurement)
            return measurement.result

        return call_and_measure

    Store.build_artifact = wrap_with_timer(Store.build_artifact)
    pipeline.read_sources = wrap_with_timer(pipeline.read_sources, "reading")
    reporting.render_study_report = wrap_with_timer(reporting.render_study_report, "report")
    full_run = measure_cost(lambda: ss.Study.run(directory / "sheet.csv", directory / "study"))
    del measurements["read"]
    for stage, stage_measurements in (measurements | {"whole run": [full_run]}).items():
        seconds, peak = (
            sum(c.seconds for c in stage_measurements),
            max(c.peak_gb for c in stage_measurements),
        )
        print(f"  {stage:<12}{seconds:7.1f} s {peak:6.2f} GB")
    shapes = full_run.result.shapes
    print(f"  Reported error of the map: {full_run.result.space.landmark_error_}")
    rare = shapes["shape_id"] % RARE_EVERY == 0
    has_star_exemplar = shapes["exemplar"].isin(shapes["exemplar"][rare].unique())
    print(
        f"  The exemplars of the {rare.sum():,} stars have "
        f"{(has_star_exemplar & ~rare).sum():,} other members"
    )
    for cluster, members in shapes.groupby("cluster").indices.items():
        print(f"  Cluster {cluster}: {len(members):,} shapes, {rare.iloc[members].sum():,} stars")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--run"]:
        run_benchmark(Path(sys.argv[2]))
    else:
        print(describe_machine())
        sizes = [int(argument) for argument in sys.argv[1:] if argument != "--one-file"]
        for count in sizes or [10_000, 100_000, 1_000_000]:
            with tempfile.TemporaryDirectory() as directory:
                write_inputs(Path(directory), count)
                if "--one-file" in sys.argv:
                    join_inputs(Path(directory))
                print(f"{count:,} shapes", flush=True)
                for arguments in (
                    ["scale", "--run", directory],
                    ["explorer", f"{directory}/study"],
                ):
                    module = f"benchmarks.{arguments[0]}"
                    subprocess.run([sys.executable, "-m", module, *arguments[1:]], check=True)
