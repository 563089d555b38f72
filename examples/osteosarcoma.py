"""Compare the shapes of osteosarcoma cells under two drugs, by region of the map.

python examples/osteosarcoma.py DIRECTORY osteosarcoma.png

DIRECTORY contains cells.txt, cell_lines.txt and treatments.txt (Prasad lab, through geomstats).
"""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import shapespace as ss

parser = argparse.ArgumentParser(description="Compare the treatments by region.")
parser.add_argument("directory", type=Path, help="the directory of the three text files")
parser.add_argument("figure", help="the PNG, SVG or PDF file to write")
arguments = parser.parse_args()

outlines = ss.read_outlines(arguments.directory / "cells.txt")
cells = pd.DataFrame(
    {
        "line": (arguments.directory / "cell_lines.txt").read_text().split(),
        "treatment": (arguments.directory / "treatments.txt").read_text().split(),
    }
).iloc[outlines.table["shape_id"]]

# Fit one map and one set of regions to all cells, so that the groups are comparable.
space = ss.ShapeSpace().fit(outlines)
fitted_regions = ss.find_regions(outlines, space.embedding_)
regions = ss.assign_regions(fitted_regions, outlines, space.embedding_)
cells["region"] = regions.columns["som_region"].to_numpy()

counts = pd.crosstab([cells["line"], cells["treatment"]], cells["region"])
percentages = 100 * counts.div(counts.sum(axis=1), axis=0)
print("Percent of each group's cells in each region")
print(percentages.round(1).assign(cells=counts.sum(axis=1)).to_string())
print("The data identify no replicates, so these percentages are reported without a test.")

figure = Figure((10, 7))
view = ss.plots.MapView.of(space.embedding_, space.eigenvalues_)
ax = figure.add_axes((0.12, 0.52, 0.5, 0.45))
ss.plots.plot_regions(view, cells["region"].to_numpy(), ax=ax)
summary, averages = regions.select_kind("som_region")
ss.plots.plot_averages(averages, summary["name"], 2, ax=figure.add_axes((0.66, 0.52, 0.32, 0.45)))
ax = figure.add_axes((0.12, 0.08, 0.85, 0.33))
colours = ss.plots.CATEGORY_COLOURS
percentages.plot.barh(stacked=True, color=colours, legend=False, width=0.8, xlim=(0, 100), ax=ax)
ss.plots.style_axes(ax, "Cells in each region (%)", "")
ax.set_yticks(range(len(percentages)), [", ".join(group) for group in percentages.index])
ax.invert_yaxis()
figure.savefig(arguments.figure, dpi=150)
