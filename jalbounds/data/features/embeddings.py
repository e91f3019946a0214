"""A user's own embeddings, from a second file with one row for each of the table's."""

import dataclasses
from pathlib import Path

import numpy as np

from jalbounds.data.features.columns import Column, read_column, why_left_out
from jalbounds.data.files.read import read_table

EMBEDDING = "embedding"


def read_embeddings(path: Path, rows: int) -> list[Column]:
    """The file's columns of numbers, without any identifiers, as `embedding[0]`, `embedding[1]` and so on."""
    table = read_table(path)
    if len(table) != rows:
        raise ValueError(
            f"{path} has {len(table)} embeddings for {rows} rows; give one for each, in the same order"
        )
    read = (read_column(table, position) for position in range(len(table.names)))
    columns = [
        entry
        for column in read
        for entry in column.entries or [column]
        if entry.categories is None
        and why_left_out(entry, np.ones(rows, bool)) not in ("identifier", "row number")
    ]
    if not columns:
        raise ValueError(f"{path} has no column of numbers, so it holds no embeddings")
    for column in columns:
        if not (finite := np.isfinite(column.values)).all():
            raise ValueError(
                f"{path} has no finite number in row {finite.argmin()} of column {column.name!r}"
            )
    return [dataclasses.replace(column, name=f"{EMBEDDING}[{at}]") for at, column in enumerate(columns)]
