"""Pick the next rows to label, for training or for an audit, and note in the record how."""

import dataclasses

import numpy as np

from jalbounds.api.audit import draw_audit
from jalbounds.api.select import select
from jalbounds.campaign.loop.study import AUDIT_LABEL, Study
from jalbounds.campaign.storage.record import StoredAudit, StoredBatch
from jalbounds.certify.draws import seed_or_fresh
from jalbounds.core.checks import warn
from jalbounds.data.digests import digest

_USUAL_SET_ASIDE = 300
_FEWEST_SET_ASIDE = 20


@dataclasses.dataclass(frozen=True)
class Round:
    """The rows for one sheet."""

    rows: list[int]
    scores: list[float | None]
    """None for a row drawn at random, or still open from an earlier sheet."""
    carried_over: int
    task: str | None


def set_aside(study: Study, count: int | None, seed: int | None) -> None:
    """Before anything else, draw rows for later audits: by default a fifth, up to 300.

    Where some rows have labels, the others may be only the easy ones, so by default none are drawn.
    """
    groups = study.groups
    unlabelled = np.flatnonzero(~groups.with_any_of(np.flatnonzero(study.labelled)))
    left, what = len(np.unique(groups.codes[unlabelled])), "groups" if groups else "rows"
    if count is None:
        # Groups are few beside the rows, so a fifth of them would seldom make an audit.
        count = 0 if study.labelled.any() else min(_USUAL_SET_ASIDE, len(unlabelled) // 5, left // 2)
        count = count if count >= _FEWEST_SET_ASIDE else 0
    if count and count >= left:
        raise ValueError(f"cannot set {count} {what} aside: only {left} have no label")
    if groups.matter and count < _FEWEST_SET_ASIDE and not study.labelled.any():
        warn(f"{groups}, and {count} are set aside. That is too few to certify anything of a new group")
    if count:
        codes, seed = groups.codes[unlabelled], _audit_seed(study, seed)
        draw = draw_audit(len(unlabelled), count, set_aside=True, groups=codes, seed=seed)
        rows = unlabelled[draw.rows].tolist()
        study.record.audits.append(
            StoredAudit("set-aside", rows, draw.least_probability, [], [], 0, 0, bool(groups))
        )


def _audit_seed(study: Study, seed: int | None) -> int:
    """A loop on an export must not draw the rows again that its model was already checked on."""
    earlier = np.flatnonzero(study.exported(AUDIT_LABEL) != "").tolist()
    return seed_or_fresh(seed) + len(study.record.audits) + (int(digest(earlier), 16) if earlier else 0)


def is_leftover(study: Study, audit: StoredAudit) -> bool:
    """Whether the rows were set aside from only those that had no label, and so stand for no others."""
    whole = study.groups.count if audit.by_group else len(study.table)
    if audit.by_group and not study.groups.split:
        return False
    return audit.kind == "set-aside" and round(1 / audit.probability) < whole


def next_round(study: Study, size: int, *, seed: int = 0) -> Round:
    """The rows still open, then the most useful new ones, up to `size`. So a repeat gives the same rows."""
    record, carried = study.record, study.still_open(study.picked)
    unavailable = study.labelled | study.in_audit | study.mask(study.picked + record.skipped)
    _check_size(study, size, len(carried) + int((~unavailable).sum()))
    if len(carried) >= size:
        return Round(carried[:size], [None] * size, size, record.task)
    pool = np.flatnonzero(study.in_pool)
    features = study.features.values
    selection = select(
        features if len(pool) == len(features) else features[pool],
        study.training_labels[pool],
        size - len(carried),
        task=study.task,
        missing_label=np.nan,
        seed=seed,
        skip=(unavailable & ~study.for_training)[pool],
        metric=record.metric,
        standardise=None if study.encoding.each_column else False,
    )
    rows = pool[np.asarray(selection.indices)].tolist()
    record.batches.append(StoredBatch("adaptive" if study.labelled.any() else "chosen", rows, None))
    scores = [None] * len(carried) + np.asarray(selection.scores, float).tolist()
    task = selection.task if study.for_training.any() else record.task
    return Round(carried + rows, scores, len(carried), task)


def random_round(study: Study, size: int, *, seed: int | None = None) -> Round:
    """Draw uniformly with replacement, as the `sampled` bound needs. A repeat gives the open rows."""
    record, carried = study.record, study.still_open(study.picked)
    if carried and [batch.design for batch in record.batches] == ["sampled"]:
        return Round(carried, [None] * len(carried), len(carried), record.task)
    if (
        record.batches
        or record.campaign
        or (record.audit and record.audit.kind == "uniform")
        or study.labelled.any()
    ):
        raise ValueError("--random must be the first draw on a table without labels, or it certifies nothing")
    pool = np.flatnonzero(study.in_pool)
    _check_size(study, size, len(pool))
    draws = np.random.default_rng(seed).choice(pool, size).tolist()
    record.batches.append(StoredBatch("sampled", draws, 1 / len(pool)))
    rows = study.still_open(draws)
    return Round(rows, [None] * len(rows), 0, record.task)


def _check_size(study: Study, size: int, left: int) -> None:
    if not 1 <= size <= left:
        kept = np.count_nonzero((study.in_audit | study.mask(study.record.skipped)) & ~study.labelled)
        aside = f" ({kept} more are skipped or kept for the audit)" if kept else ""
        hint = study.ledger.hint()
        raise ValueError(f"cannot pick a batch of {size}: {left} unlabelled rows are left{aside}{hint}")


def audit_round(study: Study, size: int, *, seed: int | None = None, fresh: bool = False) -> list[int]:
    """The audit rows still open or, if there are none, the next `size` in the order drawn."""
    record, audit = study.record, study.record.audit
    if size < 1:
        raise ValueError(f"cannot draw an audit of {size} rows")
    useless = audit is not None and is_leftover(study, audit) and not audit.sizes
    if audit is None or useless or (fresh and not _is_fresh(study, audit)):
        audit = _begin_audit(study, size, seed)
    elif carried := study.still_open(audit.asked):
        return carried
    elif audit.kind == "uniform":
        audit.rows += _draw_more(study, audit, size, seed)
    done = len(audit.asked)
    if done == len(audit.rows):
        raise ValueError(f"all {done} rows that were set aside have been asked for; --fresh draws others")
    if done + size > len(audit.rows):
        warn(f"only {len(audit.rows) - done} set-aside rows are left")
    audit.sizes.append(min(done + size, len(audit.rows)))
    return study.still_open(record.audits[-1].asked)


def _is_outdated(study: Study, audit: StoredAudit) -> bool:
    """Whether rows were picked or labelled for training since a late audit was drawn."""
    return bool((study.mask(study.picked) | study.for_training)[~study.mask(audit.used)].any())


def _is_fresh(study: Study, audit: StoredAudit) -> bool:
    untouched = study.still_open(audit.rows) == audit.rows
    return audit.kind == "uniform" and untouched and study.groups.split and not _is_outdated(study, audit)


def _begin_audit(study: Study, size: int, seed: int | None) -> StoredAudit:
    record, used = study.record, study.used
    if used.all():
        raise ValueError(f"no unlabelled rows are left to draw an audit from{study.ledger.hint()}")
    study.set_groups(dataclasses.replace(study.groups, drawn_by=None))
    codes = study.groups.codes if study.groups.matter else None
    draw = draw_audit(len(study.table), size, used=used, groups=codes, seed=_audit_seed(study, seed))
    rows, so_far = draw.rows.tolist(), (len(record.replaced), len(record.checks))
    drawn = rows, 1 / draw.unused, draw.used.tolist()
    record.audits.append(StoredAudit("uniform", *drawn, [], *so_far, by_group=codes is not None))
    record.blind_models = []
    return record.audits[-1]


def _draw_more(study: Study, audit: StoredAudit, size: int, seed: int | None) -> list[int]:
    if _is_outdated(study, audit):
        raise ValueError("training went on after this audit was drawn, so it cannot grow; pass --fresh")
    if audit.by_group and not study.groups.split:
        raise ValueError(
            "the groups have changed since this audit was drawn, so it cannot grow; pass --fresh"
        )
    taken, codes = audit.used + audit.rows, study.groups.codes if audit.by_group else None
    return draw_audit(
        len(study.table), size, used=taken, groups=codes, seed=_audit_seed(study, seed)
    ).rows.tolist()
