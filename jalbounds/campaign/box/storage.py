"""A campaign on a box in one file."""

import dataclasses
import json
import os

import numpy as np

from jalbounds.api.learner.model import LearnedModel
from jalbounds.api.learner.storage import MODEL_SCHEMAS
from jalbounds.campaign.answers import Answers
from jalbounds.campaign.box.runs import BoxRuns, Result
from jalbounds.campaign.box.surrogate import as_predictor, planned, runs_of
from jalbounds.campaign.population import row_mask
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.campaign.storage.archive import read_state
from jalbounds.campaign.storage.schema import stored_keys, to_stored
from jalbounds.core.box import Box
from jalbounds.data.files.archive import Format, Schema, write_archive


@dataclasses.dataclass(frozen=True)
class SavedRuns:
    """The stored form. The arrays from `rows` on have an entry for each run that was told."""

    state: str
    """In JSON."""
    box: Box
    x: np.ndarray
    held_back: tuple[int, ...]
    outputs: tuple[int, ...] | None
    output_names: tuple[str, ...] | None
    model: LearnedModel | None
    certified_model: LearnedModel | None
    rows: np.ndarray
    labels: np.ndarray
    points: np.ndarray
    values: np.ndarray
    gradients: np.ndarray | None


_KEYS = """state box x held_back outputs output_names model certified:certified_model rows labels points
    values gradients"""
BOX_CAMPAIGN = Format("jalbounds box campaign", 1, (Schema(SavedRuns, stored_keys(_KEYS)), *MODEL_SCHEMAS))


def write_runs(path: str | os.PathLike, now: Snapshot, output_names: tuple[str, ...] | None) -> None:
    """It trains nothing."""
    population = runs_of(now)
    rows = list(population.runs)
    runs, models = population.as_runs(rows), (one and one.model for one in (now.model, now.certified_model))
    told = np.array(rows, int), now.answers.labels[rows].astype(float), runs.x, runs.y, runs.gradients
    about = json.dumps(to_stored(now.state)), population.box, population.x, sorted(population.held_back)
    write_archive(path, SavedRuns(*about, population.outputs, output_names, *models, *told), BOX_CAMPAIGN)  # type: ignore[arg-type, call-arg]


def restored_runs(saved: SavedRuns, path: str | os.PathLike) -> Snapshot:
    state = read_state(saved.state, path)
    failed, labels, runs = np.isnan(saved.labels), np.full(len(saved.x), None), {}
    labels[saved.rows[~failed]] = saved.labels[~failed].tolist()
    for at, row in enumerate(saved.rows.tolist()):
        slopes = (
            None if saved.gradients is None or np.isnan(saved.gradients[at]).all() else saved.gradients[at]
        )
        runs[row] = Result(saved.points[at], saved.values[at][: 0 if failed[at] else None], slopes)
    answers = Answers(labels, row_mask(saved.rows[failed], len(saved.x)))
    model, certified = (one and as_predictor(one) for one in (saved.model, saved.certified_model))
    population = BoxRuns.of(saved.box, saved.x, runs, saved.outputs)
    now = Snapshot(state, dataclasses.replace(population, held_back=frozenset(saved.held_back)), answers)
    return planned(now.replace(model=model, certified_model=certified))
