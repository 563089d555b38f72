import re
import runpy
import sys
import zipfile
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[3] / "examples"


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    def run_script(script, data_path):
        figure_path = tmp_path / "figure.png"
        monkeypatch.setattr(sys, "argv", [script, str(data_path), str(figure_path)])
        namespace = runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        assert figure_path.read_bytes().startswith(b"\x89PNG")
        return namespace, capsys.readouterr().out

    return run_script


def test_silhouette_example_separates_classes(run_example, shared_data, tmp_path):
    with (
        zipfile.ZipFile(shared_data / "silhouettes" / "ShapesJSON.zip") as archive,
        zipfile.ZipFile(tmp_path / "subset.zip", "w") as subset,
    ):
        for name in archive.namelist():
            if re.search(r"/(Bone|apple|bell|fork|key)-\d+\.json$", name):
                subset.writestr(name, archive.read(name))
    namespace, stdout = run_example("silhouettes.py", tmp_path / "subset.zip")
    assert "in 5 classes" in stdout
    assert namespace["medians"][True] < namespace["medians"][False] / 2


def test_osteosarcoma_example_finds_treatment_effect(run_example, shared_data):
    namespace, stdout = run_example("osteosarcoma.py", shared_data / "osteosarcoma")
    assert namespace["counts"].shape == (6, 4)
    assert namespace["counts"].to_numpy().sum() == 650
    roundest = namespace["percentages"][1].unstack()
    assert (roundest["cytd"] < roundest["control"]).all()
    assert "without a test" in stdout
