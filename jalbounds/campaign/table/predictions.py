"""Read a user's predictions, and the probabilities beside them, which steer picks and nothing else."""

import dataclasses
import re
from pathlib import Path

import numpy as np

from jalbounds.campaign.models import Predictor
from jalbounds.campaign.storage.fingerprint import fingerprints
from jalbounds.campaign.table.loop import Loop
from jalbounds.core.checks import warn
from jalbounds.data.cells import TEXT, distinct
from jalbounds.data.digests import digest
from jalbounds.data.features.columns import OWN_PREFIX, read_column, why_left_out
from jalbounds.data.files.read import read_table
from jalbounds.data.files.table import Table, name_key
from jalbounds.data.labels.classes import label_key
from jalbounds.data.labels.rules import infer_task, rule_for
from jalbounds.data.labels.texts import label_texts

_OF_CLASS = re.compile(r"(?i)(?:p|prob|proba|probability)[ _:.-](.+)")
_OF_PREDICTION = ("probability", "confidence", "jalbounds confidence")


@dataclasses.dataclass(frozen=True)
class GivenPredictions:
    predictor: Predictor
    task: str
    """That of the labels, or else the one that the predictions show."""
    keys: list[str]

    def for_first_rows(self, count: int) -> Predictor:
        """The same, known by the digest that they had while the table had only so many rows."""
        return dataclasses.replace(self.predictor, identity=digest(self.keys[:count]))


def stated_predictions(loop: Loop) -> GivenPredictions | None:
    """Those that the loop's campaign certifies, if it is not the learner's model."""
    if not (source := loop.record.predictions):
        return None
    return read_predictions(loop, source if loop.table.positions(source) else str(loop.find_file(source)))


def read_predictions(loop: Loop, source: str) -> GivenPredictions:
    """Predictions from a column of the table, or from a file with one for each of its rows."""
    position: int | None = 0
    if loop.table.positions(source) or not Path(source).is_file():
        try:
            table, position = loop.table, loop.table.find(source)
        except ValueError as error:
            raise ValueError(f"--predictions {source!r} is no file, and {error}") from None
        if position == loop.position:
            raise ValueError("--predictions names the target column; give the model's own column")
    elif len((table := read_table(Path(source), "prediction")).names) > 1:
        position = next(
            iter(table.positions("prediction") or table.positions(f"{OWN_PREFIX}prediction")), None
        )
    if table is not loop.table:
        loop.check_in_order(source)
    predictions = None if position is None else label_texts(table, position, loop.record.missing)
    classes = class_columns(table, predictions)
    probabilities = _read_probabilities(table, classes)
    if predictions is None:
        if probabilities is None or len(classes) < 2:
            raise ValueError(f"{source} has {len(table.names)} columns; name the right one 'prediction'")
        predictions = np.array(list(classes.values()), TEXT)[probabilities.argmax(axis=1)]
    if len(predictions) != len(loop.table):
        raise ValueError(
            f"{source} has {len(predictions)} predictions for {len(loop.table)} rows; "
            "give a header, then one for each row, in the table's order"
        )
    if table is not loop.table and len(table.names) > 1:
        _check_order(loop, table)
    if (predictions == "").any():
        raise ValueError(f"{source} has no prediction for row {(predictions == '').argmax()}")
    given = _as_model(loop, predictions, probabilities, table.decimal_mark, source)
    named = tuple(classes.values()) if len(classes) > 1 and given.predictor.probabilities else ()
    return dataclasses.replace(given, predictor=dataclasses.replace(given.predictor, classes=named))


def _as_model(
    loop: Loop, texts: np.ndarray, probabilities: np.ndarray | None, decimal_mark: str | None, source: str
) -> GivenPredictions:
    def locate(text: str) -> str:
        return f"row {(texts == text).argmax()} of {source}"

    numbers = loop.rule.numbers(texts, [decimal_mark], locate)
    rule = rule_for(loop.task or infer_task(numbers, texts))
    if rule.classes(texts[:1]):
        _check_classes(loop, texts, source)
    elif np.isnan(numbers).any():
        raise ValueError(f"the labels are quantities, so {source} must hold finite numbers")
    else:
        probabilities = None
    predictions = rule.read(texts, numbers, locate)
    spellings, codes = distinct(rule.texts(predictions))
    keys = np.array(list(map(label_key, spellings)), TEXT)[codes].tolist()
    chances = None if probabilities is None else probabilities.__getitem__
    predictor = Predictor(
        None, f"the predictions in {source}", digest(keys), predictions.__getitem__, chances
    )
    return GivenPredictions(predictor, rule.task.name, keys)


def _check_order(loop: Loop, other: Table) -> None:
    """Where a file of predictions repeats the table's identifiers, they must be in the same order."""
    for column in loop.columns:
        found = other.positions(column.name)
        if len(found) != 1 or why_left_out(column, loop.in_pool) not in ("identifier", "row number"):
            continue
        if fingerprints([read_column(other, found[0])]) != fingerprints([column]):
            raise ValueError(f"{other.path} differs from the table in {column.name!r}; sort them alike")


def _check_classes(loop: Loop, predictions: np.ndarray, source: str) -> None:
    texts = distinct(predictions)[0]
    classes = {label_key(text) for text in distinct(loop.texts[loop.labelled])[0]}
    if len(classes) < 2:
        return
    unknown = [text for text in texts if label_key(text) not in classes]
    if len(unknown) == len(texts):
        raise ValueError(
            f"{source} holds values such as {texts[0]!r}, and none is a class such as {min(classes)!r}; "
            "give predicted classes, not probabilities, or pass --task regression"
        )
    if unknown:
        warn(
            f"{source} predicts {unknown[0]!r} for {np.count_nonzero(predictions == unknown[0])} rows, "
            "but no label has that class; if it is another spelling of one, it counts as an error"
        )


def class_columns(table: Table, predictions: np.ndarray | None) -> dict[int, str]:
    """By position, the class of each column such as `p_cat`; or else one column such as `confidence`."""
    named = {at: found[1] for at, name in enumerate(table.names) if (found := _OF_CLASS.fullmatch(name))}
    classes = set() if predictions is None else set(map(label_key, distinct(predictions)[0]))
    if named and classes <= set(map(label_key, named.values())):
        return named
    one = [at for at, name in enumerate(table.names) if name_key(name) in _OF_PREDICTION]
    one += [at for at, name in named.items() if label_key(name) in classes and len(classes) <= 2]
    return dict.fromkeys(one[:1], "")


def _read_probabilities(table: Table, positions: dict[int, str]) -> np.ndarray | None:
    """A column for each class, or two: the chances that the prediction is right and wrong."""
    columns = [read_column(table, position) for position in positions]
    if not columns:
        return None
    values = np.column_stack([column.values for column in columns])
    values = np.column_stack([values, 1 - values]) if len(columns) == 1 else values
    numbers = all(column.categories is None for column in columns)
    if numbers and (values >= 0).all() and (np.abs(values.sum(axis=1) - 1) <= 0.02).all():
        return values
    if columns[0].name != "jalbounds_confidence":
        warn(f"{columns[0].name!r} in {table.path} is not used: probabilities lie in [0, 1], and sum to 1")
    return None
