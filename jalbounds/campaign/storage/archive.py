"""A campaign in one file."""

import dataclasses
import json
import os
from collections.abc import Sequence

import numpy as np

from jalbounds.api.learner.model import LearnedModel
from jalbounds.api.learner.storage import MODEL_SCHEMAS
from jalbounds.campaign.answers import Answers
from jalbounds.campaign.models import Predictor, Trainer
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.campaign.source import CampaignSource, SourceSummary
from jalbounds.campaign.state import CampaignState
from jalbounds.campaign.storage.migrations import migrate_archive
from jalbounds.campaign.storage.schema import from_stored, stored_keys, to_stored
from jalbounds.core.checks import require
from jalbounds.data.arrays import TableLike, count_rows
from jalbounds.data.features.encoding import Encoding
from jalbounds.data.files.archive import Format, Schema, write_archive
from jalbounds.data.groups.partition import Groups
from jalbounds.data.labels.missing import Mark
from jalbounds.data.labels.rules import rule_for
from jalbounds.data.source import Source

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
class SavedSource:
    x: np.ndarray
    labels: str
    summary: str
    """Both in JSON."""
    shared: np.ndarray

    @classmethod
    def of(cls, source: CampaignSource, shared: Sequence[int]) -> "SavedSource":
        texts = json.dumps(source.read().labels.tolist()), json.dumps(to_stored(source.summary))
        return cls(source.read().x, *texts, np.array(shared, int))

    def restored(self) -> tuple[CampaignSource, list[int]]:
        source = Source(self.x, np.array(json.loads(self.labels), object))
        return CampaignSource(
            from_stored(SourceSummary, json.loads(self.summary)), lambda: source
        ), self.shared.tolist()


@dataclasses.dataclass(frozen=True)
class SavedCampaign:
    """The stored form."""

    state: str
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
    certified_model: SavedModel | None
    source: SavedSource | None
    identifiers: tuple[tuple[str, np.ndarray], ...]


CAMPAIGN = Format(
    "jalbounds campaign",
    3,
    (
        Schema(
            SavedCampaign,
            stored_keys(
                "state labels skipped missing_label x encoding groups dates has_estimator model "
                "certified:certified_model source identifiers"
            ),
        ),
        Schema(SavedModel, stored_keys("learned identity fitted_to predicted")),
        Schema(SavedSource, stored_keys("x labels summary shared")),
        Schema(Groups, stored_keys("codes basis stated column drawn_by")),
        *MODEL_SCHEMAS,
    ),
    ((2, migrate_archive), (3, lambda fields: fields.update(source=None, identifiers=[]))),
)


def write_campaign(
    path: str | os.PathLike, now: Snapshot, missing_label: Mark, certified: SavedModel | None
) -> None:
    """It trains nothing, so no estimator's failure can keep the labels from being saved.

    `certified` is saved again if the snapshot does not have that model at hand.
    """
    population, count = now.population, len(now.population)
    saved = SavedCampaign(
        state=json.dumps(to_stored(now.state)),
        labels=json.dumps(now.answers.labels.tolist()),
        skipped=now.answers.skipped,
        missing_label=np.asarray(missing_label).item(),
        x=population.x,
        encoding=population.encoding,
        groups=population.groups,
        dates=population.dates,
        has_estimator=now.trainer.is_users,
        model=saved_model(now.model, count) if now.model else None,
        certified_model=saved_model(now.certified_model, count) if now.certified_model else certified,
        source=SavedSource.of(population.source, population.shared or ()) if population.source else None,
        identifiers=tuple((population.identifiers or {}).items()),
    )
    write_archive(path, saved, CAMPAIGN)


def saved_model(model: Predictor, count: int) -> SavedModel:
    if model.fitted_to is None:
        return SavedModel(model.model, None, None, None)
    predicted = [list(range(count)), model.predict(np.arange(count)).tolist()]
    return SavedModel(None, model.identity, json.dumps(model.fitted_to), json.dumps(predicted))


def checked_campaign(
    saved: SavedCampaign, path: str | os.PathLike, X: TableLike | None
) -> tuple[CampaignState, Answers]:
    """Any `X` must hold the campaign's rows in their order, since labels go by position."""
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
    answers = Answers(np.array(json.loads(saved.labels), object), saved.skipped)
    return read_state(saved.state, path), answers


def read_state(text: str, path: str | os.PathLike) -> CampaignState:
    """From the JSON that the file at `path` holds."""
    try:
        return from_stored(CampaignState, json.loads(text))
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def restored(saved: SavedModel | None, x: np.ndarray, trainer: Trainer) -> Predictor | None:
    """An estimator that comes out the same but for rounding is the model that was saved."""
    if saved is None or not trainer.is_users:
        return Predictor.of_learner(saved.learned, x) if saved and saved.learned else None
    if saved.fitted_to is None:
        return None
    (rows, labels), (checked, said) = json.loads(saved.fitted_to), json.loads(saved.predicted or "")
    model = trainer.fit(np.array(rows), np.array(labels, object), None)
    if model and checked and _says_the_same(model, np.array(checked), np.array(said)):
        return dataclasses.replace(model, identity=str(saved.identity))
    return model


def _says_the_same(model: Predictor, rows: np.ndarray, then: np.ndarray) -> bool:
    """Threads add in any order, which moves a quantity's last digits and may tip a tie between classes."""
    now = model.predict(rows)
    if model.probabilities is None:
        is_float = now.dtype.kind == then.dtype.kind == "f"
        return np.allclose(now, then, rtol=0, atol=1e-6 * np.abs(then).max()) if is_float else False
    tipped = rows[rule_for(None).losses(now, then) > 0]
    best = np.sort(model.probabilities(tipped), axis=1)[:, -2:] if len(tipped) else np.zeros((0, 2))
    return bool((np.ptp(best, axis=1) <= _ROUNDING).all())
