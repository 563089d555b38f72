import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from benchmarks.statistics import AXES, simulate_table
from shapespace.analysis.groups.conditions import compare_conditions, decompose_variance
from shapespace.analysis.groups.contrasts import format_unit_conflict
from shapespace.core.errors import InputError
from shapespace.report.comparison_text import list_confounding_warnings
from shapespace.report.findings import list_findings, list_touching_warnings
from shapespace.settings import ComparisonOptions
from shapespace.study.storage.schemas import COMPARISON
from tests.analysis.groups.cases import simulate_knock_down_study


def compare_knock_down(options=None, **columns):
    shapes, outlines, _ = simulate_knock_down_study()
    return compare_conditions(shapes.assign(**columns), outlines.nodes, options)


def test_knock_down_has_fewer_shapes_in_the_tailed_region(tmp_path):
    shapes = simulate_knock_down_study()[0]
    COMPARISON.save(tmp_path, compare_knock_down())
    result = COMPARISON.load(tmp_path)
    region = f"SOM region {shapes.groupby('som_region')['tail_length'].mean().idxmax()}"
    row = result.comparisons.set_index("value").loc[region]
    assert row["ci_high"] < 0
    assert row["p_adjusted"] < 0.05
    assert result.overall["p"][0] < 0.05
    findings = list_findings([result])
    assert any(finding.significant and f"{region} (" in finding.sentence for finding in findings)
    assert not result.confounders
    counts = result.counts[result.counts["kind"] == "som_region"]
    expected = pd.crosstab(shapes["som_region"], shapes["condition"], normalize="columns")
    assert_allclose(counts["fraction"], expected.to_numpy().ravel())
    assert (np.isfinite(result.averages[:, 0]) == (result.counts["shapes"] > 0)).all()


def test_confounded_columns_are_reported():
    result = compare_knock_down(
        plate=lambda shapes: shapes["condition"], replicate=lambda shapes: shapes["movie"]
    )
    warnings = list_confounding_warnings(result)
    assert [warning.split(":")[0].split()[-1] for warning in warnings] == ["replicate", "plate"]


def test_finding_that_depends_on_touching_cells_has_a_warning():
    shapes, rng = simulate_knock_down_study()[0], np.random.default_rng(0)
    is_treated = (shapes["condition"] != "control").to_numpy(bool)
    is_touching = is_treated & (rng.random(len(shapes)) < 0.3)
    areas = rng.normal(900, 50, len(shapes)) + 900 * is_touching
    warnings = list_touching_warnings(compare_knock_down(touching=is_touching, area=areas))
    assert any(warning.startswith("Area is higher") for warning in warnings)
    assert "too few remain" in list_touching_warnings(compare_knock_down(touching=True))[0]


def test_mixed_length_units_exclude_only_the_size_feature():
    result = compare_knock_down(
        length_unit=lambda shapes: np.where(shapes["condition"] == "control", "µm", "px")
    )
    assert "units differ" in format_unit_conflict(result.unit_conflicts[0])
    assert {"area", "solidity"} & set(result.comparisons["value"]) == {"solidity"}


@pytest.mark.parametrize("setting", ["group", "control", "unit"])
def test_unknown_setting_error_names_setting_value_and_remedy(setting):
    with pytest.raises(InputError, match=f"{setting}='missing'.*--{setting} default"):
        compare_knock_down(ComparisonOptions(**{setting: "missing"}))


def test_variance_components_are_recovered():
    replicates = "".join(map(chr, range(200, 400)))
    table, points = simulate_table(
        np.random.default_rng(0), [replicates], dish_std=0.5, movie_std=0.3
    )
    actual = decompose_variance(table, points, "condition").set_index("level")["variance"]
    assert actual.index.tolist() == ["replicate", "movie", "shape"]
    assert_allclose(actual / np.square(AXES).sum(), [0.25, 0.09, 1], rtol=0.15)
