import os
from zipfile import ZipFile

import shapespace as ss
from shapespace.report import page
from shapespace.study.render_worker import get_render_worker, start_render_worker
from shapespace.study.reporting import build_report_content, render_study_report
from shapespace.study.stages import SECTION_NAMES
from tests.study.cases import make_label_movie, run_study, write_movie


def test_two_processes_render_the_same_report_as_one(tmp_path, monkeypatch):
    study = run_study(tmp_path)
    expected, local_names, build_section = (
        render_study_report(study, "title"),
        [],
        page.build_section,
    )

    def record_and_build(name, content):
        local_names.append(name)
        return build_section(name, content)

    monkeypatch.setattr(page, "build_section", record_and_build)
    with start_render_worker():
        assert render_study_report(study, "title") == expected
    assert SECTION_NAMES[0] in local_names
    assert SECTION_NAMES[-1] not in local_names


def test_figures_are_exported_in_every_format_even_if_the_worker_dies(tmp_path):
    study = run_study(tmp_path, stills=True)
    with start_render_worker():
        get_render_worker().submit(os._exit, 1)
        study.export("figures", tmp_path / "figures.zip")
    with ZipFile(tmp_path / "figures.zip") as archive:
        names = archive.namelist()
        stems = {name.rpartition(".")[0] for name in names}
        figure_count = render_study_report(study, "").count("image/svg+xml")
        assert len(names) == 5 * len(stems) == 5 * figure_count
        for stem in stems:
            assert archive.read(f"{stem}.png").startswith(b"\x89PNG")
            assert archive.read(f"{stem}.pdf").startswith(b"%PDF")
            assert b"<text" in archive.read(f"{stem}.svg")


def test_film_strips_show_raw_images_and_are_omitted_once_those_are_gone(tmp_path):
    labels = make_label_movie()
    write_movie(tmp_path / "masks.tif", labels)
    image_path = write_movie(tmp_path / "raw.tif", (100 + 900 * (labels > 0)).astype("uint16"))
    (tmp_path / "sheet.csv").write_text("file,image\nmasks.tif,raw.tif\n", encoding="utf-8")
    study = ss.Study.run(tmp_path / "sheet.csv", tmp_path / "study")
    (block,) = page.build_section("film_strips", build_report_content(study)).blocks
    assert block.table["frame"].tolist() == [*range(6)] * 2
    assert block.table["track"].nunique() == 2
    assert [ax.images[0].get_array()[64, 64] for ax in block.figure.axes] == [255, 255]
    image_path.write_bytes(b"corrupt")
    assert page.build_section("film_strips", build_report_content(study)) is None
