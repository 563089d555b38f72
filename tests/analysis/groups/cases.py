from functools import cache

import pandas as pd

import shapespace as ss
from shapespace.settings import RegionOptions


@cache
def simulate_knock_down_study():
    """Return a shapes table that includes the true tail length, its outlines and eigenvalues."""
    simulation = ss.simulate_experiment(replicates=4, cells=15, frames=15, frame_interval=30)
    outlines = simulation.outlines
    space = ss.ShapeSpace(solver="landmarks").fit(outlines)
    coordinates = space.embedding_
    partition = ss.find_regions(outlines, coordinates, RegionOptions(cluster_sample=200))
    drawn_regions = [ss.DrawnRegion("left $", [[-9, -9], [0, -9], [0, 9], [-9, 9]])]
    columns = [
        ss.measure_features(outlines),
        ss.assign_regions(partition, outlines, coordinates, drawn_regions).columns,
        pd.DataFrame(coordinates, columns=[f"dc{number}" for number in range(1, 6)]),
        simulation.table["tail_length"],
    ]
    return outlines.table.assign(**pd.concat(columns, axis=1)), outlines, space.eigenvalues_
