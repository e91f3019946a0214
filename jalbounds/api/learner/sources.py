"""A source as the learner takes it: its labels and the pool's, numbered alike."""

import dataclasses
from typing import Any

import numpy as np

from jalbounds.api.learner.inputs import read_targets, traced_rows
from jalbounds.core.checks import is_traced, require
from jalbounds.core.tasks import Task
from jalbounds.data.arrays import TableLike
from jalbounds.data.features.encoding import Encoding
from jalbounds.data.labels.classes import exact_array
from jalbounds.data.labels.missing import Mark, is_missing
from jalbounds.data.labels.targets import Targets, as_labels, as_targets, warn_of_minus_one
from jalbounds.data.source import Source, check_spelling, source_features, source_labels, source_pair


@dataclasses.dataclass(frozen=True)
class SourceTargets:
    """A source's features, and its labels in the pool's classes."""

    x: Any
    targets: Targets


def read_with_source(
    y: TableLike | None,
    rows: int,
    source: Any,
    encoding: Encoding,
    task: str | None,
    missing_label: Mark,
    n_classes: int | None,
    max_labels: int | None,
) -> tuple[Targets, SourceTargets | None]:
    """`read_targets` for a pool of so many `rows`, and its `source` if there is one."""
    if source is None:
        return read_targets(y, rows, task, missing_label, n_classes, max_labels), None
    old_rows, old_y = source_pair(source)
    x = traced_rows(old_rows, "the source")[1] if is_traced(old_rows) else source_features(old_rows, encoding)
    require(
        not is_traced(x) or (encoding.fills is not None and x.shape[1] == encoding.width),
        f"a traced source needs the pool's {encoding.width} columns, all of them numbers",
    )
    if is_traced(y, old_y) or n_classes is not None:
        old = read_targets(old_y, len(x), task, missing_label, n_classes, len(x))
        require(old.labelled.any(), "no row of the source has a label")
        return read_targets(y, rows, old.task.name, missing_label, n_classes, max_labels), SourceTargets(
            x, old
        )
    labels = np.full(rows, None) if y is None else as_labels(y)
    require(
        labels.shape in ((rows,), (rows, 1)),
        f"y must have one entry for each of the {rows} rows, got shape {labels.shape}",
    )
    labels = np.where(is_missing(labels, missing_label), np.array(None), labels.astype(object)).reshape(rows)
    old_labels = source_labels(old_y, len(x), missing_label)
    found = together(labels, Source.of(x, old_labels), task)
    if missing_label is None and found[0].labelled.all():
        warn_of_minus_one(exact_array(labels.tolist()), found[0].rule)
    if found[0].classes:
        check_spelling(labels, old_labels)
    return found


def together(labels: np.ndarray, source: Source, task: str | Task | None) -> tuple[Targets, SourceTargets]:
    """From Python's own `labels`, with None for none. The task and the classes are those of both."""
    both = as_targets(np.append(labels, source.labels), len(labels) + len(source.labels), task, np.nan)
    new, old = (
        dataclasses.replace(both, y=both.y[part], labelled=both.labelled[part])
        for part in (slice(len(labels)), slice(len(labels), None))
    )
    return new, SourceTargets(source.x, old)
