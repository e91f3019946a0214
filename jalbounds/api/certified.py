"""`train_certified`: a network, and a bound on its error, from a budget of labels."""

import dataclasses
import functools
import os
from collections.abc import Callable

import jax
import numpy as np

from jalbounds.api.networks import certifying, scoring
from jalbounds.api.networks.adapting import Adapter
from jalbounds.api.networks.checkpoint import Stage, open_checkpoint, restored
from jalbounds.api.networks.prior import first_network, learn_prior
from jalbounds.api.networks.rows import HostRows
from jalbounds.api.networks.run import Run
from jalbounds.api.networks.source import SourceRows
from jalbounds.api.networks.split import Split, check_budget
from jalbounds.api.networks.training import Monitor, Optimizer, TrainingOptions, default_steps
from jalbounds.api.source import as_source_bound
from jalbounds.api.weighted import weighted_pac_bayes
from jalbounds.certify import premises
from jalbounds.certify.certificate import NOT_IN_SOURCE, Bound, Certificate, Subject, population
from jalbounds.certify.constant import Constant
from jalbounds.core import checks
from jalbounds.core.checks import require
from jalbounds.core.models.hypothesis import Hypothesis
from jalbounds.core.models.network import Network
from jalbounds.core.pytrees import ArrayLike, Params, Scalar
from jalbounds.data.arrays import TableLike
from jalbounds.data.groups.partition import Groups
from jalbounds.data.groups.search import groups_of
from jalbounds.data.labels.classes import MAX_CLASSES
from jalbounds.learning.networks import adamw_for

_FEWEST_FOR_STEPS = 200
"""A smaller source trains as long as one of this size, since the pool's rows take steps too."""


@dataclasses.dataclass(frozen=True)
class CertifiedRun:
    """One network, what it cost, and what is proved of it."""

    params: Params
    """For the model's `score`. One draw from the posterior, or with `"exact"` the prior's mean."""
    rows: np.ndarray
    """The distinct positions in `x` that were asked for, in order: the prior's, then those that certify."""
    labels: np.ndarray
    bound: Bound
    """On the error rate of `params` on new rows. With a budget of 0 it is only `indicative`."""
    prior_labels: int
    """How many of `rows` trained the prior."""
    prior_params: Params
    """The prior's mean."""
    kl: float
    """How far the posterior moved from the prior, in nats."""
    pass_rows: np.ndarray
    """The certifying rows, as positions in `x`. The prior never saw them."""
    evidence: dict[str, np.ndarray]
    """The arguments with which `weighted_pac_bayes` gives `bound`. Its arrays go with `pass_rows`."""
    posterior_bound: Bound | None
    """With `posterior_draws`, on the posterior's mean error rate. It fails with a `delta` of its own."""


def train_certified(
    model: Hypothesis,
    x: ArrayLike,
    label: Callable[[np.ndarray], ArrayLike] | None,
    *,
    budget: int,
    n_classes: int,
    key: jax.Array,
    source: tuple[ArrayLike, ArrayLike] | None = None,
    groups: TableLike | bool | None = None,
    delta: float = 0.05,
    optimizer: Optimizer = adamw_for,
    steps: int | None = None,
    batch_size: int = 128,
    jitter: float = 0.0,
    rounds: int = 10,
    picks: str = "bound",
    chances: str | None = None,
    posterior_draws: int | None = None,
    sharding: jax.NamedSharding | None = None,
    checkpoint: str | os.PathLike | None = None,
    monitor: Monitor | None = None,
) -> CertifiedRun:
    """Pick rows, train a classifier on their labels, and bound its error rate on new rows.

    Part of the pool trains a prior. On the rest, labels are asked for by chances that descend
    `weighted_pac_bayes`, and the posterior descends it too. The result is that bound at the 0-1 loss.

    Args:
        model: a `Model`, that gives logits or probabilities: `(rows, n_classes)`, or one a row for two.
        x: `(rows, ...)`, independent draws from one population. A memory map is read a block at a time.
        label: from an array of positions in `x` to their classes, from 0 to `n_classes` − 1.
        budget, n_classes: the most rows to ask for, none of them twice; and the number of classes.
        key, delta: all of the randomness, and the chance that the bound is false.
        source: `(x_old, y_old)`, labelled rows from another population. The prior and its picks then descend
            `source_bound`. The budget may be 0, which adapts the network and certifies nothing.
        groups: an entry for each row, such as its patient, or False for none. By default copies and near
            copies are found. The bound is then on a new group.
        optimizer: an optax optimiser for the prior, or a function from a round's number of steps to one.
            It starts afresh in each round, and sees the pytree `{"params": ..., "query": None}`.
        steps, batch_size: of the prior's last round. Each round before it takes a fifth as many steps. With
            a source the first round is as long as the last, and the others take a tenth.
        jitter: the noise that training adds to rows of floats, as a share of each value's spread.
        rounds: in how many batches the prior's labels are asked for.
        picks: `"random"` turns off the picker.
        chances: `"learned"` or `"uniform"`; or `"exact"`, for a binomial bound on the prior's mean, which is
            tighter at small budgets. By default `"exact"` with a source, and else `"learned"`.
        posterior_draws: how many more networks to score, to bound the posterior's mean error rate too.
        sharding: how to spread a batch's rows over devices. By default as `x` is, if it is sharded.
        checkpoint: a folder. The same call then resumes a run that was killed, or returns its result.
        monitor: called every 50 steps with the number of labels so far, the parameters and the `Terms`.
    Returns: a `CertifiedRun`.
    Raises: ValueError for too few labels or groups to certify, labels or scores of the wrong shape, scores
        that can predict only one class, an unknown class, or a loss that turns NaN. Any exception that ends
        a run, such as one from `label`, has the attribute `labels_given`: a dict from row to class.

    >>> import jalbounds as jb
    >>> x = np.random.default_rng(0).normal(size=(2000, 2))
    >>> model = jb.Model(lambda key, features: jax.numpy.zeros(features), lambda w, x: x @ w)
    >>> label = lambda rows: x[rows, 0] > 0
    >>> run = train_certified(model, x, label, budget=200, n_classes=2, key=jax.random.key(0), picks="random")
    >>> bool(run.bound.total < 0.2), run.bound.guarantee, len(run.rows) <= 200
    (True, 'certified', True)
    """
    kind = type(model).__name__
    require(isinstance(model, Hypothesis), f"model must be a jb.Model(init, score), got {kind}")
    checks.check_count("budget", budget, int(source is None))
    require(
        callable(label) or not budget,
        "label must be a function from positions to classes, like lambda rows: y[rows]",
    )
    require(not isinstance(groups, str), "groups must have an entry for each row; x has no named columns")
    typed = isinstance(key, jax.Array) and jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)
    is_key = key.shape == () if typed else getattr(key, "dtype", None) == np.uint32 and key.shape == (2,)
    require(is_key, "key must be one JAX key, such as jax.random.key(0)")
    counts = {"batch_size": batch_size, "rounds": rounds}
    for name, count in (counts | {"steps": steps, "posterior_draws": posterior_draws}).items():
        if name in counts or count is not None:
            checks.check_count(name, count)
    checks.check_count("n_classes", n_classes, 2)
    checks.check_delta(delta)
    checks.check_positive("jitter", jitter, allow_zero=True)
    checks.check_choice("picks", picks, ("bound", "random"))
    chances = chances or ("learned" if source is None or posterior_draws else "exact")
    checks.check_choice("chances", chances, ("learned", "uniform", "exact"))
    exact = chances == "exact"
    require(not (exact and posterior_draws), 'chances="exact" has no posterior, so leave out posterior_draws')
    require(
        picks == "random" or min(n_classes, budget) <= MAX_CLASSES,
        f'the picker takes at most {MAX_CLASSES:,} classes; pass picks="random"',
    )
    if sharding is None and isinstance(getattr(x, "sharding", None), jax.NamedSharding):
        sharding = x.sharding  # type: ignore[union-attr,assignment]
    pool, n_classes = HostRows.of(np.asarray(x), int(batch_size), sharding), int(n_classes)
    floats = jax.dtypes.issubdtype(pool.x.dtype, np.floating)
    require(floats or not jitter, f"jitter needs rows of floats, but x holds {pool.x.dtype}; convert it")
    old = None if source is None else SourceRows.of(source, pool, n_classes)
    identity = {
        "x": (pool.x.shape, str(pool.x.dtype), pool.checksum()),
        "source": old and old.identity(),
        "key": np.asarray(jax.random.key_data(key)).tolist(),
        **dict(budget=budget, n_classes=n_classes, delta=delta, rounds=rounds, picks=picks, chances=chances),
    }
    found = groups_of(pool.x.reshape(len(pool.x), -1), groups if budget else False)
    shared = old.shared_with(pool, found) if old and budget else np.zeros(len(pool.x), bool)
    if budget:
        check_budget(found, shared, budget, n_classes, delta)
    with open_checkpoint(checkpoint, {name: str(value) for name, value in identity.items()}) as stages:
        run = Run(pool, label, n_classes, stages, key)
        try:
            split, found = _split(run, found, shared, int(budget), all_asked=exact)
            picked = picks == "bound" and split.prior_labels < len(split.training)
            usual = default_steps(split.prior_labels + (max(len(old.rows), _FEWEST_FOR_STEPS) if old else 0))
            options = TrainingOptions(optimizer, int(steps or usual), jitter, monitor)
            network = first_network(run, model, split.training)
            adapter = old and Adapter.of(run, network, old, split.training, options)
            if adapter and not budget:
                return _uncertified(adapter)
            sizes = split.batch_sizes(rounds, picked=picked)
            if adapter:
                prior = adapter.with_labels(sizes, picked=picked)
            else:
                prior = learn_prior(run, network, split.training, sizes, options, picked=picked)
            scoring.check_rows_are_scored_alone(run, prior.network, split.training)
            design = certifying.sampling_design(run, prior, split, delta, chances)
            claim = _Claim(found, old is not None, bool(shared.any()))
            return _finish(run, prior.network, split, claim, design, delta, posterior_draws, exact=exact)
        except BaseException as error:
            error.labels_given = given = run.labels_given  # type: ignore[attr-defined]
            kept = "" if checkpoint is None else f", and in the checkpoint {checkpoint}"
            error.add_note(f"The {len(given)} labels given so far are in this error's labels_given{kept}.")
            raise


@dataclasses.dataclass(frozen=True)
class _Claim:
    """Which rows a certificate is about."""

    groups: Groups
    has_source: bool
    shares_rows: bool

    def certified(
        self, trivial: float, used: tuple[premises.Premise, ...], **evidence: ArrayLike | Scalar
    ) -> Bound:
        """The run itself meets the theorem's premises, so only those that rest with the user are listed."""
        bound, groups = weighted_pac_bayes(**evidence, design="coins"), self.groups  # type: ignore[arg-type]
        drawn = premises.independent(groups.basis) if groups.split else premises.SPLIT_GROUPS(str(groups))
        stated = premises.SAME_POPULATION, premises.OWN_LABELS, premises.UNSEEN_POOL, premises.ONE_RUN
        more = (premises.ONE_NUMBER_OF_DRAWS,) * ("kl" in evidence) + (
            premises.OTHER_SOURCE,
        ) * self.has_source
        model = "the randomised network" if "kl" in evidence else "the network"
        subject = Subject("error rate", model, population(groups.basis) + NOT_IN_SOURCE * self.shares_rows)
        return Certificate(bound, (drawn, *stated, *used, *more), bound.spent, trivial, subject).as_bound()


def _uncertified(adapter: Adapter) -> CertifiedRun:
    params, none = adapter.problem.network.params, np.zeros(0, int)
    bound = as_source_bound(adapter.terms(), adapter.run.classes)
    return CertifiedRun(params, none, none, bound, 0, params, 0.0, none, {}, None)


def _split(
    run: Run, groups: Groups, shared: np.ndarray, budget: int, *, all_asked: bool
) -> tuple[Split, Groups]:
    """The split is stored, since another version of NumPy or JAX may shuffle otherwise."""
    new = vars(Split.of(groups, shared, budget, run.rng("split"), all_asked=all_asked)) | {
        "groups": groups.count
    }
    stored = run.checkpoint.once("split", lambda: new)
    if stored["groups"] != groups.count:
        folder = run.checkpoint.path and run.checkpoint.path.parent
        require(stored["groups"] == len(run.pool.x), f"the checkpoint {folder} is of a run with other groups")
        groups = groups.found_late()
    labels = int(stored["prior_labels"]), int(stored["certifying_labels"])
    return Split(stored["training"], stored["certifying"], *labels), groups


def _finish(
    run: Run,
    prior: Network,
    split: Split,
    claim: _Claim,
    design: Stage,
    delta: float,
    draws: int | None,
    *,
    exact: bool,
) -> CertifiedRun:
    rows, asked = split.certifying, design["asked"]
    draw = certifying.keep_network if exact else functools.partial(certifying.draw_network, delta=delta)
    drawn = run.checkpoint.once("drawn", lambda: draw(run, prior, rows, design))
    network = prior.with_weights(restored("weights", drawn, prior.weights))
    losses = scoring.confirmed_losses(run, network, rows, asked, drawn)
    used = scoring.premises_of(run, network, rows)
    evidence = {name: design[name] for name in ("chances", "asked", "bet", "centre")}
    evidence |= dict(guesses=design["predicted_losses"], counts=design["reached"], delta=np.asarray(delta))
    posterior_bound, trivial = None, 1 - 1 / prior.classes
    if asked.any():
        weights = 1 / design["chances"][asked]
        constant = Constant.of(run.label(rows[asked]), losses[asked], "classification", weights)
        trivial = min(trivial, constant.error)
    certified = functools.partial(claim.certified, trivial, used)
    if draws is not None:
        offset = restored("offset", drawn, certifying.prior_around(prior, 0.0).no_offset)
        means = run.checkpoint.once(
            f"{draws} draws, {[one.details for one in used]}",
            lambda: {"losses": certifying.mean_losses(run, prior, rows, design, offset, draws)},
        )
        posterior_bound = certified(**evidence, **means, kl=drawn["kl"], posterior_draws=draws)
    evidence |= {"losses": losses, "log_ratio": drawn["log_ratio"]} | ({"exact": np.True_} if exact else {})
    given = run.labels_given
    return CertifiedRun(
        params=network.params,
        rows=np.array(list(given)),
        labels=np.array(list(given.values())),
        bound=certified(**evidence),
        prior_labels=split.prior_labels,
        prior_params=prior.params,
        kl=float(drawn["kl"]),
        pass_rows=rows,
        evidence=evidence,
        posterior_bound=posterior_bound,
    )
