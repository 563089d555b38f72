"""Size-preserving comparison (``keep_size``): nodes are scaled by their relative perimeter."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from shapespace.core.errors import InputError
from shapespace.core.resources import require_memory
from shapespace.geometry.nodes import compute_node_perimeters
from shapespace.outlines.outlines import Outlines


@dataclass(frozen=True)
class SizeScale:
    """The ``perimeter``, in ``unit``, that is scaled to 1, making distances unit-independent."""

    perimeter: float
    unit: str

    @classmethod
    def from_outlines(cls, *batches: Outlines) -> Self:
        """Return the median perimeter of ``batches``, which must have a single length unit."""
        units = _list_length_units(*batches)
        if len(units) > 1:
            raise InputError(
                f"Sizes cannot be compared, because they are in {' and '.join(units)}. Set a "
                "pixel size for every movie, or turn keep_size off."
            )
        if not units:
            raise InputError("There are no shapes to compare. Select at least one.")
        perimeters = np.concatenate([batch.table["perimeter"].to_numpy(float) for batch in batches])
        return cls(float(np.median(perimeters)), units[0])

    def scale_outlines(self, outlines: Outlines) -> Outlines:
        """Return ``outlines`` with nodes multiplied by their perimeter over ``self.perimeter``."""
        if other_units := [unit for unit in _list_length_units(outlines) if unit != self.unit]:
            raise InputError(
                f"The map keeps size in {self.unit}, but these shapes are in {other_units[0]}. Set "
                "a pixel size for both the map's movies and these, or for neither."
            )
        require_memory(
            outlines.nodes.nbytes,
            f"Keeping the size of {len(outlines):,} shapes",
            "Use fewer shapes, or turn keep_size off.",
        )
        factors = outlines.table["perimeter"].to_numpy(float) / self.perimeter
        return replace(outlines, nodes=outlines.nodes * factors.astype(np.float32)[:, None])

    def restore_outlines(self, nodes: np.ndarray) -> Outlines:
        """Invert `scale_outlines`: return unit-perimeter outlines with their size in ``table``."""
        relative_perimeters = compute_node_perimeters(nodes)
        outlines = Outlines.from_nodes(nodes / relative_perimeters[:, None])
        perimeters, table = relative_perimeters.astype(float) * self.perimeter, outlines.table
        table[["pixel_width", "pixel_height", "perimeter"]] = np.tile(perimeters[:, None], 3)
        table["area"] *= perimeters**2
        table["length_unit"] = table["length_unit"].replace(_list_length_units(outlines), self.unit)
        return outlines


def prepare_comparison_nodes(
    a: Outlines, b: Outlines | None, keep_size: bool
) -> tuple[np.ndarray, np.ndarray | None, float]:
    """Return the nodes of ``a`` and ``b``, and the factor from their distances to output units."""
    if not keep_size:
        return a.nodes, None if b is None else b.nodes, 1.0
    scale = SizeScale.from_outlines(a) if b is None else SizeScale.from_outlines(a, b)
    a_nodes = scale.scale_outlines(a).nodes
    return a_nodes, None if b is None else scale.scale_outlines(b).nodes, scale.perimeter


def _list_length_units(*batches: Outlines) -> list[str]:
    return sorted({str(unit) for batch in batches for unit in batch.table["length_unit"].unique()})
