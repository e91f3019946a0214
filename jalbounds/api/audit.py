"""Draw random rows, and bound the risk of any one model from its losses on them."""

import hashlib

import numpy as np

from jalbounds.certify import premises
from jalbounds.certify.audit import Audit, advised_on_a_miss, decision, size_needed
from jalbounds.certify.certificate import Certificate, Subject, population
from jalbounds.certify.draws import AuditDraw, Draws, seed_or_fresh
from jalbounds.certify.premises import Premise
from jalbounds.certify.stopping import delta_for_check
from jalbounds.core.bounds.audit import METHODS, checked_losses, mean_bound
from jalbounds.core.checks import check_choice, check_count, check_weights, require
from jalbounds.core.terms.terms import Terms
from jalbounds.data.arrays import TableLike, as_positions, to_numpy
from jalbounds.data.groups.partition import Groups
from jalbounds.data.groups.search import groups_of, stated_groups

_BY_GROUPS = "as given to the draw"


def audit(
    draw: Draws,
    losses: TableLike,
    *,
    used_losses: TableLike | None = None,
    trained_on: TableLike | None = None,
    delta: float = 0.05,
    max_loss: float = 1.0,
    method: str = "betting",
    target: float | None = None,
    check: int | None = None,
    planned_checks: int | None = None,
    trivial: float | None = None,
) -> Audit:
    """Bound any model's risk by (Σ `used_losses` + |U|·B) / n, where B is `audit_bound` on the unused rows U.

    Args:
        draw, losses: from `draw_audit`, and the losses on `draw.rows` in that order. NaN stands for a row
            without a label, and costs `max_loss`; the betting methods may also stop before the last row.
        used_losses: the losses on `draw.used`, likewise. A draw by group does not read them.
        trained_on: the rows whose labels made the model, to be checked against the draw.
        delta, max_loss, method: as in `audit_bound`. Only `"anytime"` lets an audit grow after a look.
        target: the risk at which to stop.
        check, planned_checks: to check one model after another. The t-th spends δ/(t·(t+1)), or
            δ/`planned_checks`. Without either, this one check spends all of δ.
        trivial: the risk of the best constant answer; by default `max_loss`. A bound that is no lower is
            vacuous, and allows no stop.
    Returns: an `Audit`, with the `bound`, its `guarantee`, whether to `stop`, and `advice`.
    Raises: ValueError for a loss outside its range, audit rows used in training, or a void target.

    >>> import jalbounds as jb
    >>> draw = jb.draw_audit(1000, 100, set_aside=True, seed=0)
    >>> result = audit(draw, [0] * 99 + [1], method="binomial", target=0.1, check=1)
    >>> round(result.bound, 3), result.stop
    (0.054, True)
    """
    check_choice("method", method, METHODS)
    if method == "binomial" and draw.kind == "weighted":
        raise ValueError('a weighted draw needs method="betting" or "anytime"')
    spent = float(delta_for_check(delta, check, planned_checks))
    if target is not None:
        require(target > 0, f"target must be finite and positive, got {target}")
        require(
            target < max_loss,
            f"every model meets a target of {target:g}, since no loss exceeds max_loss = {max_loss:g}; "
            "write a rate of 10% as 0.1",
        )
    assumed = _premises(draw, trained_on, max_loss, method, repeated=(check or planned_checks) is not None)
    values, known = _with_worst_case("losses", losses, len(draw.rows), max_loss)
    require(known.any(), "no audit row has a loss yet")
    scope, used = _scope(draw), 0.0
    draw = draw if draw.groups is None else draw.of_the_unused()
    if len(draw.used):
        used = float(_with_worst_case("used_losses", used_losses, len(draw.used), max_loss)[0].sum())

    # Each loss is weighted by p/q. Dividing by the largest such weight keeps it within the loss's range.
    most = max_loss / (draw.unused * draw.least_probability) if draw.kind == "weighted" else max_loss
    shares = values / max_loss * (draw.least_probability / draw.probabilities)
    shares = shares if method == "binomial" else shares[: np.flatnonzero(known)[-1] + 1]
    upper = mean_bound(shares, spent, method, draw.unused if draw.kind == "uniform" else None, len(draw.rows))
    mean, on_unused = (float(min(max_loss, most * share)) for share in (shares.mean(), upper))
    estimate, bound = ((used + draw.unused * risk) / draw.pool_size for risk in (mean, on_unused))

    trivial = float(max_loss if trivial is None else trivial)
    terms = Terms(estimate, 0.0, 0.0, bound - estimate)
    certificate = Certificate(terms, assumed, {"audit": spent}, trivial, Subject(model="", scope=scope))
    result = Audit(
        bound=bound,
        estimate=estimate,
        bound_on_unused=on_unused,
        labels=int(known.sum()),
        delta=spent,
        method=method,
        vacuous=bound >= trivial * (1 - 1e-12),
        target=None if target is None else float(target),
        stop=False,
        more_labels=None,
        total_delta=float(delta),
        certificate=certificate,
        **certificate.in_words(),
    )
    if decided := decision(result):
        return decided
    needed = size_needed(result, draw, delta=spent, max_loss=most, method=method)
    return advised_on_a_miss(result, draw, needed, check, planned_checks)


def _scope(draw: Draws) -> str:
    if draw.kind == "set-aside":
        return population(_BY_GROUPS * (draw.groups is not None))
    if draw.groups is None:
        return f"the pool's {draw.pool_size} rows"
    return f"the pool's {draw.unused} groups that are new to the model, by one random row of each"


def _with_worst_case(
    name: str, losses: TableLike | None, length: int, max_loss: float
) -> tuple[np.ndarray, np.ndarray]:
    """The losses with `max_loss` in place of NaN, and which of them were known."""
    values = np.full(length, np.nan) if losses is None else to_numpy(losses).astype(float)
    require(values.shape == (length,), f"{name} must have shape ({length},), got {values.shape}")
    known = ~np.isnan(values)
    return checked_losses(np.where(known, values, max_loss), max_loss, name), known


def _premises(
    draw: Draws, trained_on: TableLike | None, max_loss: float, method: str, *, repeated: bool
) -> tuple[Premise, ...]:
    assumed = [(premises.ZERO_OR if method == "binomial" else premises.AT_MOST)(float(max_loss))]
    assumed += [premises.BLIND_LABELS, premises.COUNTED if repeated else premises.ONLY_CHECK]
    assumed += [premises.FIXED_SIZE] if method != "anytime" else []
    late = draw.kind != "set-aside"
    independent = premises.independent(_BY_GROUPS * (draw.groups is not None))
    assumed += (
        [premises.FINISHED_MODEL] if late else [independent, premises.SAME_POPULATION, premises.UNSEEN_ROWS]
    )
    if trained_on is not None:
        trained_on = as_positions("trained_on", trained_on, draw.pool_size)
        leaked = np.intersect1d(trained_on, draw.kept_out)
        if leaked.size:
            which = "audit row {}" if draw.groups is None else "row {}, of an audit row's group,"
            raise ValueError(f"{which.format(leaked[0])} was used in training, so it cannot audit this model")
        if late and np.setdiff1d(trained_on, draw.used).size:
            assumed.append(premises.UNCOUNTED_TRAINING)
    return tuple(assumed)


def draw_audit(
    pool_size: int,
    size: int,
    *,
    used: TableLike | set[int] = (),
    q: TableLike | None = None,
    set_aside: bool = False,
    groups: TableLike | None = None,
    seed: int | None = None,
) -> AuditDraw:
    """Draw rows to label for an audit. Draws from different rows are independent, whatever their seeds.

    Args:
        pool_size, size: how many rows there are, and how many to draw.
        used: positions or a mask of the rows whose labels made the model. The draw is from the others.
        q: weights to draw from with replacement. By default the draw is uniform and has no repeats.
        set_aside: draw before anything else, and keep the rows out of scaling, selection and training. They
            then serve every later model, and speak of the population behind an i.i.d. pool.
        groups: an entry for each row, such as its patient or what `find_groups` gives. The draw is then of
            groups that have no used row, with one random row from each. Train on none of `draw.kept_out`.
        seed: by default fresh. A larger `size` with the draw's `seed` extends it.
    Returns: an `AuditDraw`, to keep for `audit`.
    Raises: ValueError if too few rows or groups are left, or `q` gives one of them no chance.

    >>> draw = draw_audit(100, 5, used=range(90))
    >>> bool((draw.rows >= 90).all()), draw.least_probability
    (True, 0.1)
    """
    check_count("pool_size", pool_size)
    check_count("size", size)
    used = as_positions("used", used, pool_size)
    seed = seed_or_fresh(seed)
    whole = (
        Groups.of_single_rows(pool_size)
        if groups is None or groups is False
        else stated_groups(groups, pool_size)
    )
    require(q is None or not whole, "a draw by group is uniform; leave out q or groups")
    left = np.flatnonzero(~whole.with_any_of(used))
    among = whole.among(left)
    require(
        not set_aside or (used.size == 0 and q is None),
        "rows can be set aside only uniformly and at the start: those left after selection are not "
        "a sample of the population. Audit the finished model instead",
    )
    if not (size <= among.count or (q is not None and len(left) > 0)):
        what = f"only {among.count} groups are left, and each gives one" if whole else f"{len(left)} are left"
        raise ValueError(f"cannot draw {size} audit rows: {what}")
    # Each set of rows to draw from has a stream of its own. On a shared one, a draw would fall beside the
    # rows of an earlier draw or split, and in a sorted table a model does best beside its training rows.
    # Rows that are set aside need none: their bound takes the pool to be i.i.d.
    stream = 1 if set_aside else int.from_bytes(hashlib.sha256(left.astype("<i8").tobytes()).digest()[:16])
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream,)))
    if q is None:
        rows, chance = left[among.draw(rng)[:size]], 1 / among.count
        kind = "set-aside" if set_aside else "uniform"
        codes = whole.codes if whole else None
        return AuditDraw(rows, np.full(size, chance), chance, pool_size, used, kind, groups=codes, seed=seed)
    weights = to_numpy(q).astype(float)
    check_weights("q", weights, pool_size)
    if not weights[left].all():
        raise ValueError(f"q is 0 in row {left[weights[left].argmin()]}; every row left needs a chance")
    chances = weights[left] / weights[left].sum()
    picks = rng.choice(len(left), size, p=chances)
    return AuditDraw(
        left[picks], chances[picks], float(chances.min()), pool_size, used, "weighted", seed=seed
    )


def find_groups(X: TableLike) -> np.ndarray:
    """Find the rows that belong together, as a campaign does: by a repeated identifier, or as copies.

    Args:
        X: an array, a sparse matrix, a list of texts, or a frame.
    Returns: a number for each row's group, for `groups=` here or in scikit-learn's splitters.
    Raises: ValueError if `X` is no table.

    >>> X = np.random.default_rng(0).normal(size=(100, 4))
    >>> find_groups(X[[0, 1, 0, 2, 1, *range(3, 100)]])[:6].tolist()
    [0, 1, 0, 2, 1, 3]
    """
    return groups_of(X, None).codes
