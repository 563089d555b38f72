import pytest


@pytest.fixture(autouse=True)
def _skip_figures(monkeypatch):
    """Drawing takes most of a small study's time, and the tests of the command cover it."""
    monkeypatch.setattr(
        "shapespace.study.reporting.render_study_report", lambda *_: "<html></html>"
    )
