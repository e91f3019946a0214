"""A campaign in one file."""

import dataclasses
import json
import os
from typing import Any

import msgspec
import numpy as np

from jalbounds.api.learner.model import MODEL_SCHEMAS, LearnedModel
from jalbounds.campaign.answers import Told, keys, respelled
from jalbounds.campaign.contenders import Contender, Outsider
from jalbounds.campaign.course import Course, upgrade_course
from jalbounds.campaign.situation import Situation
from jalbounds.core.checks import require
from jalbounds.data.arrays import TableLike, count_rows
from jalbounds.data.features.encoding import Encoding
from jalbounds.data.files.archive import Format, Schema, read_archive, write_archive
from jalbounds.data.groups.partition import Groups
from jalbounds.data.labels.missing import Mark

_ROUNDING = 1e-9


@dataclasses.dataclass(frozen=True)
class SavedModel:
    """The learner's model itself, or what it takes to fit the user's estimator again and recognise it."""

    learned: LearnedModel | None
    identity: str | None
    fitted_to: str | None
    predicted: str | None
    """In JSON, each as rows and their labels: what the estimator was fitted to, and what it then said."""


@dataclasses.dataclass(frozen=True)
class SavedCampaign:
    """The stored form."""

    course: str
    labels: str
    """Both in JSON."""
    skipped: np.ndarray
    missing_label: float | str | None
    x: np.ndarray
    encoding: Encoding
    groups: Groups | None
    """None if they have not been searched for."""
    dates: np.ndarray | None
    has_estimator: bool
    model: SavedModel | None
    earlier: SavedModel | None


def _to_version_2(fields: dict[str, Any]) -> None:
    course, fitted_to = upgrade_course(json.loads(fields["course"])), fields.pop("fitted_to")
    goal, trial, appraisal = course["goal"], course["trial"], course["appraisal"]
    predicted: list[list] = [[], []]
    if goal["task"] != "regression":
        # Classes were compared as they were spelled.
        fields["labels"] = json.dumps(
            respelled(np.array(json.loads(fields["labels"]), object), np.zeros(0)).tolist()
        )
        course["first"] = dict(zip(course["first"], keys(course["first"].values()), strict=True))
        for one in [goal, *([trial["goal"]] if trial else [])]:
            (one["positive"],) = keys([one["positive"]])
        if appraisal:
            appraisal["classes"] = sorted(set(map(str, keys(appraisal["classes"]))))
        if trial:
            trial["predictions"] = keys(trial["predictions"])
    elif trial:
        predicted = [
            course["reserve"][course["released"] :][: len(trial["predictions"])],
            trial["predictions"],
        ]
    fitted = None if fitted_to == "null" else fitted_to
    model = {"learned": fields["model"], "fitted_to": fitted, "predicted": json.dumps(predicted)}
    model["identity"] = appraisal and appraisal["model"]
    fields |= {"course": json.dumps(course), "model": model if fields["model"] or fitted else None}
    fields |= {"groups": None, "dates": None, "has_estimator": bool(fitted_to), "earlier": None}


CAMPAIGN = Format(
    "jalbounds campaign",
    2,
    (
        Schema(
            SavedCampaign,
            {
                "course": "course",
                "labels": "labels",
                "skipped": "skipped",
                "missing_label": "missing_label",
                "x": "x",
                "encoding": "encoding",
                "groups": "groups",
                "dates": "dates",
                "has_estimator": "has_estimator",
                "model": "model",
                "earlier": "earlier",
            },
        ),
        Schema(
            SavedModel,
            {
                "learned": "learned",
                "identity": "identity",
                "fitted_to": "fitted_to",
                "predicted": "predicted",
            },
        ),
        Schema(
            Groups,
            {
                "codes": "codes",
                "basis": "basis",
                "stated": "stated",
                "column": "column",
                "drawn_by": "drawn_by",
            },
        ),
        *MODEL_SCHEMAS,
    ),
    ((2, _to_version_2),),
)


def save_campaign(
    path: str | os.PathLike, now: Situation, missing_label: Mark, earlier: SavedModel | None
) -> None:
    """It trains nothing, so no estimator's failure can keep the labels from being saved."""
    course, labels = msgspec.json.encode(now.course).decode(), json.dumps(now.told.labels.tolist())
    parts = now.told.skipped, np.asarray(missing_label).item(), now.x, now.encoding, now.groups, now.dates
    models = (
        _saved(now.contender, len(now.x)) if now.contender else None,
        _saved(now.earlier, len(now.x)) if now.earlier else earlier,
    )
    write_archive(path, SavedCampaign(course, labels, *parts, now.outsider is not None, *models), CAMPAIGN)


def _saved(contender: Contender, count: int) -> SavedModel:
    if contender.learned is None:
        return SavedModel(contender.model, None, None, None)
    predicted = [list(range(count)), contender.predict(np.arange(count)).tolist()]
    return SavedModel(None, contender.identity, json.dumps(contender.learned), json.dumps(predicted))


def read_campaign(path: str | os.PathLike, X: TableLike | None) -> tuple[SavedCampaign, Course, Told]:
    """Any `X` must hold the campaign's rows in their order, since labels go by position."""
    saved = read_archive(path, CAMPAIGN)
    if X is not None:
        require(count_rows(X) == len(saved.x), f"X must be the campaign's own, with {len(saved.x)} rows")
        slack = 1e-3 * saved.x.std(axis=0, keepdims=True)
        slack = slack if saved.encoding.each_column else 100 * slack.max()
        differs = (np.abs(saved.encoding(X) - saved.x) > slack + 1e-6 * np.abs(saved.x)).any(axis=1)
        require(
            not differs.any(),
            f"X must be the campaign's own, in the same order, but {differs.sum()} of its rows differ, such "
            f"as row {differs.argmax()}",
        )
    try:
        course = msgspec.json.decode(saved.course, type=Course)
    except msgspec.MsgspecError as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    return saved, course, Told(np.array(json.loads(saved.labels), object), saved.skipped)


def restored(saved: SavedModel | None, x: np.ndarray, outsider: Outsider | None) -> Contender | None:
    """An estimator that comes out the same but for rounding is the model that was saved."""
    if saved is None or outsider is None:
        return Contender.of_learner(saved.learned, x) if saved and saved.learned else None
    if saved.fitted_to is None:
        return None
    (rows, labels), (checked, said) = json.loads(saved.fitted_to), json.loads(saved.predicted or "")
    contender = outsider.fit(np.array(rows), np.array(labels, object))
    if contender and checked and _says_the_same(contender, np.array(checked), np.array(said)):
        return dataclasses.replace(contender, identity=str(saved.identity))
    return contender


def _says_the_same(contender: Contender, rows: np.ndarray, then: np.ndarray) -> bool:
    """Threads add in any order, which moves a quantity's last digits and may tip a tie between classes."""
    now = contender.predict(rows)
    if contender.probabilities is None:
        is_float = now.dtype.kind == then.dtype.kind == "f"
        return np.allclose(now, then, rtol=0, atol=1e-6 * np.abs(then).max()) if is_float else False
    tipped = rows[np.array(keys(now)) != np.array(keys(then))]
    best = np.sort(contender.probabilities(tipped), axis=1)[:, -2:] if len(tipped) else np.zeros((0, 2))
    return bool((np.ptp(best, axis=1) <= _ROUNDING).all())
