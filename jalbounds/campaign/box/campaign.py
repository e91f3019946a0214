"""`Campaign(box)`: from a simulator to a certified surrogate."""

import dataclasses
import os
from typing import Any

import numpy as np

from jalbounds.campaign import rule
from jalbounds.campaign.answers import Answers
from jalbounds.campaign.box.report import box_status
from jalbounds.campaign.box.runs import DRAWS, BoxRuns
from jalbounds.campaign.box.storage import SavedRuns, restored_runs, write_runs
from jalbounds.campaign.box.surrogate import planned, runs_of
from jalbounds.campaign.box.telling import told
from jalbounds.campaign.campaign import Campaign
from jalbounds.campaign.report.status import Status
from jalbounds.campaign.samples import AuditSample
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.campaign.state import CampaignState
from jalbounds.certify.draws import seed_or_fresh
from jalbounds.certify.metrics import Goal, MissRate
from jalbounds.core.box import Box
from jalbounds.core.checks import check_count, check_delta, require
from jalbounds.core.tasks import REGRESSION
from jalbounds.data.arrays import TableLike
from jalbounds.data.digests import digest
from jalbounds.learning.interpolation import check_inputs


class BoxCampaign(Campaign):
    """What `Campaign` gives for a `Box`. It asks for points, and is told their values."""

    output_names: tuple[str, ...] | None = None
    """For a sheet's columns. They are saved with the campaign."""

    def __init__(
        self,
        X: Box,
        *,
        goal: float | None = None,
        tolerance: float | None = None,
        task: str | None = None,
        delta: float = 0.05,
        seed: int | None = None,
        scope: str = "new",
        **others: Any,
    ) -> None:
        require(not others, lambda: f"{min(others)} does not go with a box; hand in earlier runs with tell")
        require(task in (None, REGRESSION.name), f"a box's runs give quantities, so task cannot be {task!r}")
        require(scope == "new", "a box is no table, so it has no other scope than new")
        check_delta(delta)
        check_inputs(X.width)
        wanted, reserve = (
            Goal.of(MissRate.name, goal, None, None, None, tolerance),
            AuditSample(list(range(DRAWS)), DRAWS),
        )
        # No later campaign on an export needs a part of δ.
        state = CampaignState(wanted, float(delta), seed_or_fresh(seed), reserve=reserve, budget=1.0)
        answers = Answers(np.full(DRAWS, None), np.zeros(DRAWS, bool))
        self._change(planned(Snapshot(state, BoxRuns.of(X, None, {}, None), answers)))

    def ask(self, size: int = 10, *, repeat: bool = True) -> np.ndarray:  # type: ignore[override]
        """At most `size` points to run, as `(points, inputs)`; none once the goal is met.

        Points that are still open come first. Without `repeat` all are new, as while others are running;
        there may then be none until some of those are told.
        """
        check_count("size", size)
        now = rule.end_mismatched_audit(self._advanced())
        before, waiting = set(now.state.asked), set() if repeat else set(runs_of(now).given_out(now.open))
        now, rows = rule.ask(now, int(size) + len(waiting))
        new, population = [row for row in now.state.asked if row not in before], runs_of(now)
        if drawn := [row for row in new if row < DRAWS]:
            # With other runs to learn from, the same seed gives other draws.
            learned = digest(now.estimate.model, population.x[now.training])
            population = population.with_draws(drawn, [now.state.seed, int(learned, 16)])
        population = dataclasses.replace(population, held_back=population.held_back | set(new))
        open_ = list(dict.fromkeys(now.open_in_audit + now.open)) if rows else []
        rows = [row for row in population.can_give_out(open_) if row not in waiting][:size]
        held_back = population.held_back - set(rows)
        self._now = now.replace(population=dataclasses.replace(population, held_back=held_back))
        return population.x[rows]

    def tell(self, points: TableLike, values: Any, gradients: Any = None, *, replace: bool = False) -> None:
        """Take these runs, or none of them. They may come in any order, and need not have been asked for.

        Args:
            points: `(runs, inputs)`, or a frame with the box's names. They may have been rounded.
            values: for each run a number, a vector or a field. With any NaN, the run has failed.
            gradients: the shape of `values`, and then one entry for each input. NaN where unknown.
            replace: whether other values for a point correct it. By default they are one more run.
        """
        self._change(told(self._now, points, values, gradients, replace=replace))

    def status(self) -> Status:
        """Whether to stop, the bound on the share of misses, and the `tolerance` that it is for."""
        return box_status(self._advanced())

    @property
    def box(self) -> Box:
        return runs_of(self._now).box

    @property
    def open(self) -> np.ndarray:
        """The points that were asked for and have not been told."""
        runs = runs_of(self._now)
        return runs.x[runs.given_out(self._now.open)]

    @property
    def points(self) -> np.ndarray:
        """Those of the runs that were told, in that order."""
        runs = runs_of(self._now)
        return np.asarray(runs.as_runs(list(runs.runs)).x)

    @property
    def labels(self) -> np.ndarray:
        """The values at `points`, with NaN for a run that failed."""
        runs = runs_of(self._now)
        return np.reshape(runs.as_runs(list(runs.runs)).y, (len(runs.runs), *(runs.outputs or ())))

    def extend(self, *rows: Any, **options: Any) -> np.ndarray:
        raise ValueError("a box has no rows to add to; hand in runs with tell")

    @property
    def filled(self) -> np.ndarray:
        raise ValueError("a box has no rows to fill in; use model.predict")

    by_model = confidence = filled

    def save(self, path: str | os.PathLike) -> None:
        """Write one file for `Campaign.load`, with every run, the open points and the model."""
        write_runs(path, self._now, self.output_names)

    @classmethod
    def restored(cls, saved: SavedRuns, path: str | os.PathLike) -> "BoxCampaign":
        campaign = cls.__new__(cls)
        campaign.output_names = saved.output_names
        campaign._change(restored_runs(saved, path))
        return campaign

    def _with_goal(self, level: float | None, tolerance: float | None) -> Snapshot:
        return planned(self._now.with_state(goal=Goal.of(MissRate.name, level, None, None, None, tolerance)))
