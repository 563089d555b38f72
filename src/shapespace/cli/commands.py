"""The commands: thin wrappers around `Study`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import shapespace as ss
from shapespace.cli.options import SchedulerOption, WorkersOption, add_setting_options
from shapespace.cli.runtime import run_command
from shapespace.cli.train import train_model
from shapespace.core.version import __version__
from shapespace.settings import AddOptions, InputOptions, ReadOptions, Settings

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

StudyArgument = Annotated[Path, typer.Argument(metavar="STUDY", help="The study's directory.")]
InputsArgument = Annotated[
    list[Path],
    typer.Argument(
        metavar="INPUT...",
        help="A sample sheet; or movies, masks or outlines, as files or directories.",
    ),
]
OUTPUT_OPTION = typer.Option("--output", "-o", metavar="STUDY", help="The directory for the study.")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"shapespace {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Map cell shape from movies, masks or outlines. To see what it does, try: shapespace demo"""


def _print_summary(study: ss.Study) -> None:
    from shapespace.cli.summary import format_summary

    typer.echo(format_summary(study.info()))
    typer.echo(f"{'Report':<12}{study.report}")


@app.command("demo")
def run_demo(
    output: Annotated[Path, OUTPUT_OPTION] = Path("demo-study"), workers: WorkersOption = None
) -> None:
    """Simulate an experiment, analyse it, and print where the report is."""
    with run_command(workers, renders_figures=True):
        _print_summary(ss.Study.demo(output))


@app.command("sheet")
def write_sheet(
    directory: Annotated[Path, typer.Argument(help="The directory that holds your data.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Default: DIRECTORY/samples.csv."),
    ] = None,
) -> None:
    """Write a starter sample sheet that lists the inputs under a directory."""
    path = output or directory / "samples.csv"
    with run_command():
        for note in ss.write_starter_sheet(directory, path).notes:
            typer.echo(note)
    typer.echo(f"Wrote {path}. Check its conditions, replicates and calibration, then run:")
    typer.echo(f'  shapespace run "{path}" -o study')


@app.command("inspect")
@add_setting_options(InputOptions)
def inspect_inputs(
    inputs: InputsArgument,
    show_all: Annotated[bool, typer.Option("--all", help="List every movie.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything, as JSON.")] = False,
    **options: Any,
) -> None:
    """Show how the inputs will be read: movies, frames, channels and calibration."""
    with run_command():
        from shapespace.report.inspection_text import format_inspection

        table, notes = ss.inspect_inputs(inputs, **options)
        if as_json:
            movies = json.loads(table.to_json(orient="records"))
            typer.echo(json.dumps({"movies": movies, "notes": notes}, indent=2))
        else:
            typer.echo("\n".join([format_inspection(table, show_all=show_all), *notes]))


@app.command("run")
@add_setting_options(Settings)
def run_study(
    inputs: InputsArgument,
    output: Annotated[Path, OUTPUT_OPTION],
    saved_map: Annotated[
        Path | None,
        typer.Option(
            "--map",
            metavar="FILE",
            help="Place the shapes on a map that was exported from another study.",
        ),
    ] = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    **settings: Any,
) -> None:
    """Map the shapes in the inputs, and write STUDY/report.html."""
    with run_command(workers, scheduler, renders_figures=True):
        _print_summary(ss.Study.run(inputs, output, saved_map=saved_map, **settings))


@app.command("update")
@add_setting_options(Settings)
def update_study(
    study: StudyArgument,
    refit: Annotated[bool, typer.Option("--refit", help="Compute the map afresh.")] = False,
    labels: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Train on this table of movie, track, frame and state."),
    ] = None,
    state_model: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Decode with a model exported from this map."),
    ] = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    **settings: Any,
) -> None:
    """Redo only what edits, changed inputs or new settings have made stale.

    The map stays and changed shapes are placed on it, unless a setting of the map changes.
    The value "default" resets a setting, as in: --max-area default
    """
    with run_command(workers, scheduler, renders_figures=True):
        opened = ss.Study.open(study)
        if labels and (unmatched_count := opened.import_labels(labels)):
            typer.echo(
                f"{labels}: {unmatched_count:,} rows match no included shape, and were skipped.",
                err=True,
            )
        if state_model:
            opened.use_state_model(state_model)
        _print_summary(opened.update(refit=refit, **settings))


@app.command("add")
@add_setting_options(AddOptions)
def add_inputs(
    study: StudyArgument,
    inputs: InputsArgument,
    condition: Annotated[str | None, typer.Option(metavar="NAME", help="Of these inputs.")] = None,
    replicate: Annotated[str | None, typer.Option(metavar="NAME", help="Of these inputs.")] = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    **options: Any,
) -> None:
    """Place new shapes on the study's map, which stays as it is."""
    with run_command(workers, scheduler, renders_figures=True):
        opened = ss.Study.open(study)
        _print_summary(opened.add(inputs, condition=condition, replicate=replicate, **options))


@app.command("segment")
@add_setting_options(ReadOptions)
def segment_movie(
    movie: Annotated[Path, typer.Argument(help="A raw movie or image, or a directory of frames.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="LABELS.tif", help="The file to write.")
    ],
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    **options: Any,
) -> None:
    """Segment and track a movie into label images, for use elsewhere."""
    with run_command(workers, scheduler):
        for warning in ss.segment_movie(movie, output, **options):
            typer.echo(warning, err=True)
    typer.echo(f"Wrote {output}")


app.command("train")(train_model)


@app.command("explore")
def explore_study(
    study: Annotated[
        Path | None, typer.Argument(metavar="[STUDY]", help="Without one, start from your files.")
    ] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="Default: any free one.")
    ] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in your browser.")] = True,
    workers: WorkersOption = None,
) -> None:
    """Explore, correct and label a study in the browser. Prints the address to open."""
    with run_command(workers):
        from shapespace.explorer.server import serve_explorer

        serve_explorer(study, port=port, open_browser=browser)


@app.command("export")
def export_table(
    study: StudyArgument,
    table: Annotated[
        str,
        typer.Argument(
            help="Such as shapes, excluded, outlines, tracks, comparisons, map or figures. "
            "An unknown name lists them all."
        ),
    ],
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Its suffix picks the format: .csv, .tsv, .parquet or .xlsx. Also .h5ad (shapes), "
            ".zip, .geojson, .geff or .tif (outlines), .npy (distances), .json (state-model), "
            ".shapemap (map) and .zip (figures).",
        ),
    ],
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a file that is not an earlier export.")
    ] = False,
    workers: WorkersOption = None,
) -> None:
    """Write one of a study's tables to a file."""
    with run_command(workers, renders_figures=table.lower() == "figures"):
        opened = ss.Study.open(study)
        opened.export(table, output, overwrite=overwrite)
        if opened.is_stale:
            from shapespace.cli.summary import format_stale_warning

            typer.echo(format_stale_warning(opened.list_changed_inputs()), err=True)
    typer.echo(f"Wrote {output}")


@app.command("info")
def print_info(
    study: StudyArgument,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything, as JSON.")] = False,
) -> None:
    """Say what a study holds."""
    with run_command():
        opened = ss.Study.open(study)
        if as_json:
            typer.echo(json.dumps(opened.info(), indent=2))
        else:
            _print_summary(opened)
