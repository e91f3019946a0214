"""The steps that differ on a box: fit the surrogate, estimate its misses, and place the next runs.

A row's label is its error: the distance of its values from those that the audited model had predicted. So the
audit needs to know nothing of fields. Every prediction is then 0, as is the label of a training run.
"""

import dataclasses
from typing import ClassVar

import numpy as np

from jalbounds.api.learner.model import LearnedModel
from jalbounds.api.learner.placing import other_runs, place_runs
from jalbounds.api.learner.runs import Runs
from jalbounds.api.learner.surrogates import fit_runs
from jalbounds.campaign.answers import Answers
from jalbounds.campaign.box.runs import BoxRuns
from jalbounds.campaign.models import Predictor, Trainer
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.campaign.state import ModelEstimate
from jalbounds.core.models.values import OPTIMISM
from jalbounds.learning.interpolation import MOST_OBSERVATIONS
from jalbounds.learning.placing import sobol, success_chances

_SURVEYED = 512
_LEARNING = 2.0
"""The share of misses is taken to fall as this power of the runs."""
_HEAVY_TAILS = 1.15
"""A surrogate's largest errors are more frequent than its standard deviation says."""
_FEWEST_RUNS, _RUNS_FOR_AN_INPUT = 20, 10


@dataclasses.dataclass(frozen=True)
class Surrogate(Trainer):
    """The interpolating learner."""

    places_points: ClassVar[bool] = True


def runs_of(now: Snapshot) -> BoxRuns:
    assert isinstance(now.population, BoxRuns)
    return now.population


def as_predictor(model: LearnedModel) -> Predictor:
    return dataclasses.replace(
        Predictor.of_learner(model, np.zeros(0)), predict=lambda rows: np.zeros(len(rows))
    )


def train(now: Snapshot) -> Snapshot:
    if not len(now.training):
        return planned(now.replace(model=None).with_state(estimate=None))
    model = as_predictor(_fitted(now))
    risk = _share_of_misses(now, model.model, _deviations(model.model, _surveyed(now)))
    estimate = ModelEstimate(model.identity, now.basis, len(now.training), [], 1.0, risk, 1.0, 1.0, [])
    return planned(now.replace(model=model).with_state(estimate=estimate))


def planned(now: Snapshot) -> Snapshot:
    """With what the rule should expect of more runs. They remove neither noise nor failures."""
    box, tolerance = runs_of(now).box, now.state.goal.tolerance
    learns = tolerance is not None and (now.model is None or least_risk(now) < now.limit)
    # With no tolerance to reach, nothing else says when the surrogate is worth an audit.
    fewest = 0 if tolerance else _RUNS_FOR_AN_INPUT * int(np.sum(box.upper > box.lower))
    return now.replace(trainer=Surrogate(learning=_LEARNING * learns, fewest=max(fewest, _FEWEST_RUNS)))


def least_risk(now: Snapshot) -> float:
    """An estimate of the misses that no surrogate avoids."""
    assert now.model
    return _share_of_misses(now, now.model.model, now.model.model.noise[None])


def failing_share(now: Snapshot, model: LearnedModel) -> float:
    """An estimate of the share of the box in which runs fail."""
    runs, failed = runs_of(now), now.answers.skipped & ~now.answers.labelled & ~now.withheld
    if not failed.any():
        return 0.0
    others = other_runs(runs.box.to_cube(runs.x[failed]), failed[failed], ~failed[failed])
    points = sobol(_SURVEYED, runs.box.width)
    return float(1 - success_chances(model.machine, others.points, others.failed, points).mean())  # type: ignore[arg-type]


def place(now: Snapshot, size: int, seed: int) -> tuple[Snapshot, list[int]]:
    """New rows for the next runs. Those that are open or have failed count as known."""
    runs, answers = runs_of(now), now.answers
    model = now.model.model if now.model else _fitted(now)
    rows = np.union1d(now.open, np.flatnonzero(answers.skipped & ~answers.labelled)).astype(int)
    points = place_runs(model, size, seed, runs.x[rows], answers.skipped[rows], ~answers.skipped[rows])[0]
    return with_rows(now, np.asarray(points)), list(range(len(runs), len(runs) + size))


def with_rows(now: Snapshot, points: np.ndarray) -> Snapshot:
    """With these points at the next rows, which have no answer."""
    old, count = now.answers, len(points)
    answers = Answers(np.append(old.labels, np.full(count, None)), np.pad(old.skipped, (0, count)))
    return now.replace(population=runs_of(now).with_points(points), answers=answers)


def _fitted(now: Snapshot) -> LearnedModel:
    population = runs_of(now)
    runs = population.as_runs(now.training[:MOST_OBSERVATIONS].tolist())
    return fit_runs(_within_the_limit(runs), population.encoding, now.state.seed, box=population.box)[0]


def _within_the_limit(runs: Runs) -> Runs:
    """A campaign must go on, so past the limit on observations the last runs' gradients are left out."""
    if runs.gradients is None:
        return runs
    needed = np.cumsum(np.isfinite(runs.gradients).any(axis=(1, 2))) * runs.x.shape[1]
    fits = len(runs.x) + needed <= MOST_OBSERVATIONS
    return dataclasses.replace(runs, gradients=np.where(fits[:, None, None], runs.gradients, np.nan))


def _surveyed(now: Snapshot) -> np.ndarray:
    box = runs_of(now).box
    return np.asarray(box.from_cube(sobol(_SURVEYED, box.width)))


def _deviations(model: LearnedModel, points: np.ndarray) -> np.ndarray:
    """The model widens its standard deviation for what it may have missed. Its noise needs no such margin."""
    own = np.maximum(model.deviations(points) ** 2 - (OPTIMISM * model.noise) ** 2, 0.0)
    return np.sqrt(_HEAVY_TAILS**2 * own + model.noise**2)


def _share_of_misses(now: Snapshot, model: LearnedModel, deviations: np.ndarray) -> float:
    """If each point's worst output has a normal error with the largest of its `deviations`."""
    largest = deviations.reshape(len(deviations), -1).max(axis=1)
    missed, failing = float(now.state.goal.metric.expected_losses(largest).mean()), failing_share(now, model)
    return min(failing + (1 - failing) * missed, 1.0)
