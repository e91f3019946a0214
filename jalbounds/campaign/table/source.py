"""A loop's source: a file of labelled rows with the table's columns."""

import dataclasses
import functools

import numpy as np

from jalbounds.campaign.source import CampaignSource, SourceSummary, shared_rows
from jalbounds.campaign.storage.record import Record
from jalbounds.campaign.table.labels import LabelColumn
from jalbounds.campaign.table.loop import Loop
from jalbounds.core.checks import require
from jalbounds.data.cells import as_text
from jalbounds.data.digests import digest
from jalbounds.data.features.columns import read_column
from jalbounds.data.files.read import read_table
from jalbounds.data.files.table import Table
from jalbounds.data.source import Source, check_spelling


@dataclasses.dataclass(frozen=True)
class _File:
    table: Table
    task: str
    labels: np.ndarray

    @property
    def identity(self) -> str:
        return digest(*(as_text(column).tolist() for column in self.table.columns))


def state_source(loop: Loop) -> None:
    """Take in `--source`, which the record names by now."""
    record = loop.record
    record.source_summary = None
    if record.source:
        file = _read(loop)
        record.task = file.task
        loop.refresh()
        if not loop.has_quantities:
            check_spelling(loop.labels[loop.labelled], file.labels)


def compare_again(loop: Loop) -> None:
    """With other groups or fewer columns, the source may hold more of the table's rows."""
    if summary := loop.record.source_summary:
        _unchanged_file(loop, summary)
        loop.record.source_summary = None


def source_of(loop: Loop) -> CampaignSource | None:
    """Call it once rows have been set aside. The first time, it notes those that the source holds too."""
    record = loop.record
    if not record.source:
        return None
    has_own_features = not (record.predictions or record.embeddings)
    require(
        has_own_features, '--source does not go with --predictions or --embeddings; drop it with --source ""'
    )
    if record.source_summary:
        return CampaignSource(
            record.source_summary, functools.cache(functools.partial(_unchanged, loop, record.source_summary))
        )
    file, encoding, x = _read(loop), loop.encoding, loop.features.values
    old = _features(loop, file)
    cells = encoding.table_columns(loop.table), encoding.table_columns(file.table)
    own, others = ([read_column(one, at) for at in range(len(one.names))] for one in (loop.table, file.table))
    shared = shared_rows(x, old, loop.groups, cells, (own, others)).tolist()
    found = CampaignSource.of(Source.of(old, file.labels), x[loop.in_pool], encoding, file.identity)
    # An earlier source's labels have steered the picks, so its rows stay out of audits.
    record.source_summary, record.in_source = found.summary, sorted({*shared, *(record.in_source or ())})
    return found


def _unchanged_file(loop: Loop, summary: SourceSummary) -> _File:
    file = _read(loop)
    require(
        file.identity == summary.identity,
        f"the source {file.table.path} has changed. Put it back, or name it again with --source",
    )
    return file


def _unchanged(loop: Loop, summary: SourceSummary) -> Source:
    file = _unchanged_file(loop, summary)
    if not loop.has_quantities:
        check_spelling(loop.labels[loop.labelled], file.labels)
    return Source.of(_features(loop, file), file.labels)


def _read(loop: Loop) -> _File:
    record, path = loop.record, loop.find_file(str(loop.record.source))
    require(
        path.exists(), f'the source {path} is not there; name its new place, or "" for none, with --source'
    )
    require(not path.samefile(loop.table.path), "--source must be another file than the table")
    table = read_table(path, loop.target)
    stated = Record(loop.target, len(table), task=loop.task, missing=record.missing, metric=record.metric)
    column = LabelColumn(table, table.find(loop.target), stated)
    task, texts, labels = column.read(np.zeros(len(table), bool), {})
    require(
        bool((texts != "").any()), f"no row of the source {path} has a label in the column {loop.target!r}"
    )
    return _File(table, str(task), np.where(texts != "", labels.astype(object), np.array(None)))


def _features(loop: Loop, file: _File) -> np.ndarray:
    try:
        return loop.encoding.of_table(file.table)
    except ValueError as error:
        cause = str(error).replace("the model's column", "the table's column")
        raise ValueError(f"the source's rows do not suit the table: {cause}") from None
