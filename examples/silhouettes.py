"""Map and cluster silhouettes of known classes, as in S1 Fig of Jefferyes et al.

python examples/silhouettes.py ShapesJSON.zip silhouettes.png

Data: The 2D Shape Structure Dataset (Carlier, Leonard, Hahmann, Morin and Collins).
"""

import argparse

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import shapespace as ss

parser = argparse.ArgumentParser(description="Map and cluster the silhouettes.")
parser.add_argument("archive", help="the path of ShapesJSON.zip")
parser.add_argument("figure", help="the PNG, SVG or PDF file to write")
arguments = parser.parse_args()

outlines = ss.read_outlines(arguments.archive)
# The label Bone-13 has the class Bone. Shapes whose label has no class are excluded.
classes = outlines.table["label"].str.extract(r"^(.+)-\d+$", expand=False)
outlines, classes = outlines[classes.notna()], classes.dropna().to_numpy(str)

space = ss.ShapeSpace().fit(outlines)
clusters = ss.ClusterRegions.fit(outlines, space.embedding_, n_clusters=8)
pairs = ss.class_distances(outlines, classes, n_pairs=10_000)
nearest_rows = ss.nearest_shapes(outlines, k=1).rows[:, 0]

medians = pairs.groupby("same_class")["distance"].median()
print(f"{len(outlines):,} shapes in {len(set(classes))} classes; {len(clusters.nodes)} exemplars")
print(f"Nearest shape is of the same class: {np.mean(classes[nearest_rows] == classes):.1%}")
print(f"Median distance within classes {medians[True]:.3f}, between them {medians[False]:.3f}")
counts = pd.crosstab(classes, clusters.assign(outlines, space.embedding_))
print(f"In the same cluster as most of their class: {counts.max(axis=1).sum() / len(classes):.1%}")

figure = Figure((11, 9))
view = ss.plots.MapView.of(space.embedding_, space.eigenvalues_)
ss.plots.plot_exemplars(view, clusters, ax=figure.add_axes((0.08, 0.52, 0.55, 0.45)))
ss.plots.plot_class_distances(pairs, ax=figure.add_axes((0.71, 0.52, 0.26, 0.45)))
ss.plots.plot_dendrogram(clusters, ax=figure.add_axes((0.08, 0.25, 0.89, 0.19)))
ss.plots.plot_ordered_exemplars(clusters, ax=figure.add_axes((0.08, 0.02, 0.89, 0.2)))
figure.savefig(arguments.figure, dpi=150)
