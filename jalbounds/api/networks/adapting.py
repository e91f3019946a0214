"""The prior's rounds with a source. Each descends the bound, whose soft query gives the picks.

Nothing here is given a row that certifies.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.api.networks.checkpoint import Stage
from jalbounds.api.networks.inspection import unsaturated
from jalbounds.api.networks.margins import top_margins
from jalbounds.api.networks.picks import DOUBTED_A_PICK, pick, survey
from jalbounds.api.networks.prior import TrainedPrior
from jalbounds.api.networks.run import Run
from jalbounds.api.networks.source import SourceRows
from jalbounds.api.networks.training import TrainingOptions, TrainingRound, built, train
from jalbounds.core.models.network import Network
from jalbounds.core.numerics import row_hashes
from jalbounds.core.pytrees import Tree
from jalbounds.core.terms.terms import Terms
from jalbounds.data.arrays import some
from jalbounds.learning.adaptation import (
    Adaptation,
    Candidates,
    adaptation_step,
    disagreement,
    first_logits,
    shares_differ,
    with_query,
)
from jalbounds.learning.alignment import fit_coordinates, rows_have_changed
from jalbounds.learning.networks import Training

_SHORT_ROUNDS_SHARE = 10
"""The first and the last round train this many times as long as each one between them."""
_SETTLING = 0.4
_SAMPLED_VALUES, _FEWEST_SAMPLED, _MOST_SAMPLED = 2**24, 256, 4096
_FEWEST_CANDIDATES, _DOUBTED_A_CANDIDATE = 256, 2
_MOST_CHECKED, _BATCHES_FOR_TERMS = 512, 32


@dataclasses.dataclass(frozen=True)
class Adapter:
    """A network on its way from the source to the pool's `rows`, and the labels that it has from those."""

    run: Run
    source: SourceRows
    rows: np.ndarray
    options: TrainingOptions
    problem: Adaptation
    logits: Tree
    labelled: np.ndarray
    rounds: int = 0

    @classmethod
    def of(
        cls, run: Run, network: Network, source: SourceRows, rows: np.ndarray, options: TrainingOptions
    ) -> "Adapter":
        """After the rounds that have no new label."""
        old, new = source.host.x[source.rows[_sample(run, source.rows)]], run.pool.x[rows[_sample(run, rows)]]
        of_old, of_new = jax.device_get(fit_coordinates(run.key("coordinates"), old, new))
        network = unsaturated(dataclasses.replace(run, pool=source.host), network, source.rows, source.labels)
        changed = np.asarray(rows_have_changed(old, new, of_old, of_new))
        counts = _counts(run, source, np.zeros(0, int))
        problem = Adaptation(
            network, of_old, of_new, changed, counts, jnp.zeros((), float), 0.0, options.noise(run, rows)
        )
        logits = first_logits(run.classes, problem.pool.axes.shape[1])
        first = cls(run, source, rows, options, problem, logits, np.zeros(0, int)).trained(options.steps)
        classes = run.checkpoint.once("classes", lambda: {"logits": first.logits["classes"]})["logits"]
        return first._aligned_again(classes, new) if changed and shares_differ(classes) else first

    def _aligned_again(self, classes: np.ndarray, new: np.ndarray) -> "Adapter":
        """One more round, with the source's rows drawn by the learned weights of their `classes`."""
        run, source = self.run, self.source
        weights = np.exp(classes.astype(float))[source.labels]
        drawn = run.rng("shares").choice(source.rows, _sample_size(run), p=weights / weights.sum())
        of_old, of_new = jax.device_get(fit_coordinates(run.key("coordinates"), source.host.x[drawn], new))
        problem = dataclasses.replace(self.problem, source=of_old, pool=of_new, aligned_for=classes)
        logits = self.logits | {"angles": jnp.zeros_like(self.logits["angles"])}
        return dataclasses.replace(self, problem=problem, logits=logits).trained(self.options.steps)

    def with_labels(self, sizes: list[int], *, picked: bool) -> TrainedPrior:
        """Label batches of these `sizes`, and train after each."""
        now, run, batches = self, self.run, []
        room = max(DOUBTED_A_PICK * max(sizes), _FEWEST_CANDIDATES)
        for number, size in enumerate(filter(None, sizes)):
            name, best, steps = f"picks {number}", None, -(-self.options.steps // _SHORT_ROUNDS_SHARE)
            if picked:
                listed = run.checkpoint.once(
                    f"candidates {number}", functools.partial(now._shortlist, size, room)
                )
                now = now.trained(steps, now._candidates(listed, size))
                best = functools.partial(
                    _likeliest, listed["rows"][listed["allowed"]], now.logits["chances"][listed["allowed"]]
                )
            elif number:
                now = now.trained(steps)
            next_batch = functools.partial(
                pick, run, now.problem.network, self.rows, now.labelled, size, run.rng(name), best
            )
            batches.append(run.checkpoint.once(name, next_batch))
            now = now._told(batches[-1]["rows"])
        return TrainedPrior.of(run, now.trained(self.options.steps).problem.network, batches)

    def trained(self, steps: int, candidates: Candidates | None = None) -> "Adapter":
        """After one more round."""
        this = self._round(steps, candidates)
        logits = self.logits | {"chances": jnp.zeros(len(candidates.allowed) if candidates else 0)}
        network, logits = train(self.run, self.problem.network, logits, this, self.options.monitor)
        problem = dataclasses.replace(self.problem, network=network)
        return dataclasses.replace(self, problem=problem, logits=logits, rounds=self.rounds + 1)

    def terms(self) -> Terms:
        """The bound's terms now, as a mean over minibatches."""
        this, network = self._round(self.options.steps, None), self.problem.network
        fresh = this.optimizer.init({"params": network.weights, "query": self.logits})
        state = Training(network.weights, self.logits, fresh, network.statistics, jnp.zeros((), float))
        state, key = self.run.pool.everywhere(state), self.run.key("terms")
        found = [this.step(key, state, batch)[1] for batch in this.batches(0, 0, _BATCHES_FOR_TERMS)]
        return jax.tree.map(lambda *values: np.mean(values), *found)

    def _round(self, steps: int, candidates: Candidates | None) -> TrainingRound:
        run, optimizer = self.run, with_query(built(self.options.optimizer, steps), steps)
        problem = dataclasses.replace(self.problem, moves_from=0.0 if self.rounds else _SETTLING * steps)
        problem, candidates = run.pool.everywhere((problem, candidates))
        step = functools.partial(adaptation_step, problem=problem, candidates=candidates, optimizer=optimizer)
        batches = functools.partial(
            self.source.minibatches,
            run.pool,
            self.rows,
            self.labelled,
            run.label(self.labelled),
            bool(self.problem.disagreement),
        )
        return TrainingRound(self.rounds, len(self.labelled), steps, optimizer, batches, step)

    def _shortlist(self, size: int, room: int) -> Stage:
        """Distinct rows that the network doubts, padded to `room`."""
        rng = self.run.rng(f"candidates {self.rounds}")
        rows, scores = survey(self.run, self.problem.network, self.rows, self.labelled, size, rng)
        doubted = rng.permutation(
            np.argsort(top_margins(scores), kind="stable")[: _DOUBTED_A_CANDIDATE * room]
        )[:room]
        rows, scores = rows[doubted := np.resize(doubted, room)], scores[doubted]
        first = np.unique(
            row_hashes(self.run.pool.x[rows].reshape(room, -1).astype(np.float32)), return_index=True
        )[1]
        return {"rows": rows, "scores": np.nan_to_num(scores), "allowed": np.isin(np.arange(room), first)}

    def _candidates(self, listed: Stage, size: int) -> Candidates:
        coordinates, count = (
            self.problem.pool(self.run.pool.x[listed["rows"]]),
            min(size, listed["allowed"].sum()),
        )
        return Candidates(
            coordinates, jax.nn.softmax(listed["scores"].astype(float)), listed["allowed"], float(count)
        )

    def _told(self, rows: np.ndarray) -> "Adapter":
        """With the labels of these rows too, and what all new labels say of the source's."""
        run, source, labelled = self.run, self.source, np.append(self.labelled, rows)

        def compare() -> Stage:
            old, checked = _sample(run, source.rows), labelled[-_MOST_CHECKED:]
            labels = np.pad(run.label(checked), (0, _MOST_CHECKED - len(checked)), constant_values=-1)
            sites = source.host.x[source.rows[old]], source.labels[old]
            new = run.pool.x[np.resize(checked, _MOST_CHECKED)], labels
            return {"cost": disagreement(self.problem, self.logits["angles"], *sites, *new)}

        cost = jnp.asarray(run.checkpoint.once(f"disagreement {len(labelled)}", compare)["cost"], float)
        problem = dataclasses.replace(self.problem, disagreement=cost, counts=_counts(run, source, labelled))
        return dataclasses.replace(self, problem=problem, labelled=labelled)


def _counts(run: Run, source: SourceRows, labelled: np.ndarray) -> np.ndarray:
    both = source.labels, run.label(labelled)
    return np.array([np.bincount(labels, minlength=run.classes) for labels in both], np.float32)


def _sample(run: Run, rows: np.ndarray) -> np.ndarray:
    """Positions in `rows`, few enough to hold on a device."""
    return some(np.arange(len(rows)), _sample_size(run), run.rng("sample"))


def _sample_size(run: Run) -> int:
    return int(np.clip(_SAMPLED_VALUES // run.pool.features, _FEWEST_SAMPLED, _MOST_SAMPLED))


def _likeliest(candidates: np.ndarray, logits: jax.Array, doubted: np.ndarray, size: int) -> np.ndarray:
    """Positions in `doubted`: the candidates with the largest chances, and then the most doubted others."""
    ranks = dict(zip(candidates.tolist(), (-np.nan_to_num(logits)).tolist(), strict=True))
    return np.argsort([ranks.get(row, np.inf) for row in doubted.tolist()], kind="stable")[:size]
