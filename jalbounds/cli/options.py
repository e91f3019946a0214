"""The arguments and options that several commands share."""

import enum
import math
from pathlib import Path
from typing import Annotated

import typer

_LARGEST_SEED = 2**31 - 1


class TaskName(enum.StrEnum):
    classification = "classification"
    regression = "regression"


def positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise typer.BadParameter(f"it must be a positive number, got {value}")
    return value


def probability(value: float | None) -> float | None:
    if value is not None and not 0 < value < 1:
        raise typer.BadParameter(f"delta must lie strictly between 0 and 1, got {value}")
    return value


def _figure_path(path: Path | None) -> Path | None:
    if path and (path.suffix.lower() not in (".png", ".svg", ".pdf") or not path.parent.is_dir()):
        raise ValueError(f"--figure needs a .png, .svg or .pdf file in a folder that exists, got {path}")
    return path


def _model_path(path: Path | None) -> Path | None:
    if path and (path.suffix.lower() != ".npz" or not path.parent.is_dir() or path.exists()):
        raise ValueError(f"--model needs a new .npz file in a folder that exists, got {path}")
    return path


ModelPath = Annotated[
    Path | None, typer.Option(callback=_model_path, help="Save the model to this new .npz file, for jb.load.")
]
FigurePath = Annotated[Path | None, typer.Option(callback=_figure_path, help="Save as .png, .svg or .pdf.")]
File = Annotated[Path, typer.Argument(help="The table: CSV, TSV, JSON, .xlsx, Parquet or .npy.")]
Out = Annotated[Path, typer.Argument(help="A new .csv, .tsv or .xlsx file.")]
Worksheet = Annotated[
    str | None, typer.Option(metavar="NAME", help="Which worksheet of a workbook. A loop remembers it.")
]
Embeddings = Annotated[
    str | None, typer.Option(metavar="FILE", help="Your own embeddings, one for each row, in place of text.")
]
Source = Annotated[
    str | None,
    typer.Option(
        metavar="FILE",
        help='Labelled rows of another population, in the same columns; "" for none. A loop remembers it.',
    ),
]
Replace = Annotated[bool, typer.Option("--replace", help="Let a sheet correct labels that are on record.")]
Target = Annotated[
    str | None,
    typer.Option(
        metavar="COLUMN",
        help="The column of labels: its name, its position from 0, or 'last'. An empty cell means not "
        "labelled yet. A loop remembers it.",
    ),
]
Task = Annotated[TaskName | None, typer.Option(case_sensitive=False, help="By default, from the labels.")]
Ignore = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="Keep a column out of the features. Repeat for more."),
]
Missing = Annotated[
    list[str] | None,
    typer.Option(
        metavar="VALUE",
        help="A value that means no label yet, such as -1 or NA. Repeat for more. A loop remembers it.",
    ),
]
MaxLoss = Annotated[
    float | None,
    typer.Option(
        callback=positive,
        help="The largest possible absolute error. It means regression, and a loop remembers it.",
    ),
]
RecordPath = Annotated[
    Path | None,
    typer.Option("--loop", help="The loop's record. By default FILE.jalbounds.json, or .npz for ranges."),
]
Goal = Annotated[
    float | None,
    typer.Option(
        callback=positive,
        help="Stop at this error: a rate such as 0.1, or a mean absolute error. A loop remembers it.",
    ),
]
Group = Annotated[
    str | None,
    typer.Option(
        metavar="COLUMN",
        help='The column that says which rows belong together, such as one patient; "" for none. By '
        "default a repeated identifier, copies and near copies are found. A loop remembers it.",
    ),
]
Unseen = Annotated[
    bool,
    typer.Option(
        "--unseen",
        help="State that the model behind --predictions never saw this table, to certify it for new rows.",
    ),
]
Seed = Annotated[
    int, typer.Option(min=0, max=_LARGEST_SEED, help="On a CPU, the same seed gives the same result.")
]
FreshSeed = Annotated[
    int | None,
    typer.Option(
        min=0,
        max=_LARGEST_SEED,
        help="By default, rows for audits are drawn afresh. On a CPU, the same seed gives the same result.",
    ),
]
Delta = Annotated[float, typer.Option(callback=probability, help="The chance that the bound fails.")]
LoopDelta = Annotated[
    float | None, typer.Option(callback=probability, help="The chance of a false bound; by default 0.05.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
