from dataclasses import replace

import numpy as np

from shapespace.report.content import MapSummary, ReportContent
from shapespace.report.sections.inputs import build_inputs_section
from shapespace.simulate.experiment import simulate_experiment
from shapespace.tracking import reasons
from tests.report.test_page import get_notices, get_tables


def test_large_border_cells_get_a_notice_and_every_flag_is_listed():
    outlines = simulate_experiment(replicates=1, movies=1, cells=2, frames=10).outlines
    shapes = outlines.table.assign(area=100.0, area_jump=True, dividing=True, at_border=True)
    outlines = replace(outlines, table=shapes)
    summary = MapSummary(np.ones(1), 1, "exact")

    def build_section(border_area):
        excluded = shapes.assign(reason=reasons.BORDER, area=border_area)
        return build_inputs_section(ReportContent("", outlines, shapes, excluded, [], summary))

    assert not get_notices(build_section(90))
    assert "150 against 100 µm² in “control”" in get_notices(build_section(150))[0]
    tables = get_tables(build_section(90))
    assert len(tables["Kept, but flagged"]) == 3
    assert tables["Reasons by condition"][0] == ["control", reasons.BORDER, "20", "50%"]
