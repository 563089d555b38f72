"""The command that trains a segmenter."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import shapespace as ss
from shapespace.cli.options import add_setting_options
from shapespace.cli.runtime import run_command
from shapespace.core.errors import InputError
from shapespace.settings import PHASE_CONTRAST, InputOptions, ReadOptions, validate_options

if TYPE_CHECKING:
    from shapespace.segmentation.network import NetworkSegmenter


@add_setting_options(InputOptions)
def train_model(
    inputs: Annotated[
        list[Path],
        typer.Argument(
            metavar="INPUT...",
            help="Sample sheets with the columns file (masks or outlines) and image (raw images), "
            "or one study with verified frames.",
        ),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")
    ],
    max_seconds: Annotated[float, typer.Option(metavar="S", help="The time budget.")] = 180,
    initial_model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|MODEL",
            help="The model to fine-tune; none for random weights. Default: the study's network, "
            f"or {PHASE_CONTRAST}.",
        ),
    ] = None,
    device: Annotated[
        str | None, typer.Option(metavar="cpu|cuda|mps", help="Default: a GPU if there is one.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Seed of the training.")] = 0,
    **options: Any,
) -> None:
    """Train a segmenter on your own labelled images, for use with --segmenter."""
    with run_command():
        from shapespace.ingest.training_data import read_labelled_images
        from shapespace.study.storage.manifest import MANIFEST_NAME

        _validate_output_path(output)
        is_study = any((path / MANIFEST_NAME).is_file() for path in inputs)
        initial_name = initial_model or ("auto" if is_study else PHASE_CONTRAST)
        arguments: dict[str, Any] = {
            "initial_model": None if initial_name.casefold() == "none" else initial_name,
            "max_seconds": max_seconds,
            "random_state": seed,
            "device": device,
        }
        if is_study:
            if len(inputs) > 1 or validate_options(ReadOptions, options) != ReadOptions():
                raise InputError(
                    "A study is read with its own settings, so give it as the only INPUT and "
                    "without reading options."
                )
            model = ss.Study.open(inputs[0]).train_segmenter(**arguments)
        else:
            images, labels, available_count = read_labelled_images(
                inputs, validate_options(ReadOptions, options)
            )
            if len(images) < available_count:
                message = f"Using {len(images)} of the {available_count:,} labelled frames."
                typer.echo(message, err=True)
            model = ss.train_segmenter(images, labels, **arguments)
        model.save(output)
    typer.echo(_format_scores(model))
    typer.echo(f"Wrote {output}. To use it, run:")
    command = f'update "{inputs[0]}" --refit' if is_study else "run INPUT -o STUDY"
    typer.echo(f'  shapespace {command} --segmenter "{output}"')


def _validate_output_path(path: Path) -> None:
    """Fail before training if the model could not be saved, or would replace another file."""
    from tempfile import TemporaryFile

    from shapespace.segmentation.network_model import read_model

    if path.exists():
        try:
            read_model(path)
        except InputError:
            raise InputError(
                f"{path} exists and is not a model, so it was left as it is. Choose another name."
            ) from None
    TemporaryFile(dir=next(parent for parent in path.absolute().parents if parent.exists())).close()


def _format_scores(model: NetworkSegmenter) -> str:
    before, after = model.initial_score, model.validation_score
    if before is None or after is None:
        return "There are too few labelled cells to hold some out, so the model has no score."
    return (
        f"Score on {after.reference_count:,} held-out cells: Jaccard index {after.jaccard:.2f} and "
        f"F1 {after.f1:.2f}; before training, {before.jaccard:.2f} and {before.f1:.2f}."
    )
