"""Rendering of sections as one self-contained HTML page, and export of their figures as files."""

import re
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from shapespace.io.export.tables import write_table
from shapespace.plots.style import encode_figure
from shapespace.report.blocks import FigureBlock, Section
from shapespace.report.content import ReportContent

FIGURE_FORMATS = ("png", "svg", "pdf", "csv")
_EXPORT_DPI = 300
_MAX_UNBROKEN_LENGTH = 14
# Text up to a separator. Only a run of over 24 characters without one, such as a digest, is split.
_SEGMENT_PATTERN = re.compile(r"[^_/\\-]{1,24}[_/\\-]?|[_/\\-]")


def _mark_wrap_points(text: str) -> Markup:
    """Escape ``text``, so that long names wrap after their separators and short ones never."""

    def mark_up_word(word: str) -> Markup:
        if len(word) > _MAX_UNBROKEN_LENGTH:
            return Markup("<wbr>").join(_SEGMENT_PATTERN.findall(word))
        # A browser would otherwise break "knock-down" or "LMNA−/−" after the hyphen or slash.
        is_breakable = "-" in word or "/" in word
        return Markup('<span class="word">{}</span>' if is_breakable else "{}").format(word)

    return Markup().join(map(mark_up_word, re.split(r"(\s+)", text)))


_TEMPLATES = Environment(
    loader=PackageLoader("shapespace.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["breakable"] = _mark_wrap_points


class RenderedSection(NamedTuple):
    """The HTML of a section, with its entry in the page's navigation."""

    anchor: str
    title: str
    html: str


def build_section(name: str, content: ReportContent) -> Section | None:
    """Build the section ``name``, or return None if it does not apply to ``content``.

    ``name`` is "module.function" in `shapespace.report.sections`, or just "module" if the function
    is called ``build_section``. It is imported, so it must not be unvalidated user input.
    """
    module_name, _, function_name = name.partition(".")
    module = import_module(f"shapespace.report.sections.{module_name}")
    builder: Callable[[ReportContent], Section | None] = getattr(
        module, function_name or "build_section"
    )
    return builder(content)


def render_section(name: str, content: ReportContent) -> RenderedSection | None:
    """Build the section ``name`` as in `build_section`, and render it as HTML."""
    section = build_section(name, content)
    if section is None:
        return None
    html = _TEMPLATES.get_template("section.html").render(section=section)
    return RenderedSection(section.anchor, section.title, html)


def render_report(content: ReportContent, sections: Sequence[RenderedSection]) -> str:
    """Return the page, to be saved as UTF-8. It has no scripts and no external resources."""
    return _TEMPLATES.get_template("page.html").render(
        title=content.title, simulated=content.simulated, sections=sections
    )


def encode_figure_block(block: FigureBlock, file_format: str) -> bytes:
    """Return the figure in one of `FIGURE_FORMATS`; "csv" gives its source data."""
    if file_format != "csv":
        return encode_figure(block.figure, file_format, dpi=_EXPORT_DPI)
    with TemporaryDirectory() as directory:
        path = Path(directory) / "table.csv"
        write_table(block.table, path)
        return path.read_bytes()


def encode_section_files(name: str, content: ReportContent) -> dict[str, bytes]:
    """Return, by file name, each figure of the section ``name`` in all formats, and its caption."""
    section = build_section(name, content)
    files = {}
    for block in section.blocks if section else ():
        if isinstance(block, FigureBlock):
            for file_format in FIGURE_FORMATS:
                files[f"{block.name}.{file_format}"] = encode_figure_block(block, file_format)
            files[f"{block.name}.txt"] = f"{block.description}. {block.caption}\n".encode()
    return files
