"""Rows that join a table. They take the next positions, and no earlier audit speaks for them."""

import dataclasses

import numpy as np

from jalbounds.campaign.samples import AuditSample
from jalbounds.campaign.state import AuditState, CampaignState
from jalbounds.data.groups.partition import Groups

_LEAST_SHARE = 0.25
"""Of the new rows that could be set aside. If the old reserve cannot match so many, it is given up."""


def grown_groups(old: Groups, found: Groups) -> Groups:
    """The `old` groups of the first rows, with every link to a new row that `found` has."""
    count, total = len(old.codes), len(found.codes)
    own = np.append(old.codes, old.count + np.arange(total - count))
    linked = Groups.of(found.codes, found.basis, alone=~found.with_any_of(np.arange(count, total)))
    codes = Groups.of(own, old.basis).joined(linked)
    drawn_by = (
        None
        if old.drawn_by is None
        else np.append(old.drawn_by, old.drawn_by.max() + own[count:] - old.count + 1)
    )
    return dataclasses.replace(codes, stated=old.stated, column=old.column, drawn_by=drawn_by)


def grown_state(state: CampaignState, old: Groups, groups: Groups, labelled: np.ndarray) -> CampaignState:
    """Call it before any model has seen the new rows. A running audit is kept, but will not grow."""
    count = len(old.codes)

    def pinned(audit: AuditState | None) -> AuditState | None:
        if audit is None or audit.sample.covers:
            return audit
        return dataclasses.replace(audit, sample=dataclasses.replace(audit.sample, covers=(0, count)))

    state = dataclasses.replace(state, audit=pinned(state.audit), certified=pinned(state.certified))
    if state.goal.finishes_table or not state.reserve.rows:
        return state
    return _with_new_reserve(state, old, groups, labelled)


def _with_new_reserve(
    state: CampaignState, old: Groups, groups: Groups, labelled: np.ndarray
) -> CampaignState:
    """New rows are shuffled in among those that no audit has reached, in their share of the table."""
    reserve, count, total = state.reserve, len(old.codes), len(labelled)
    reached = [] if state.sample.is_late else state.audited
    rest, start = reserve.after(state.released + len(reached)), (reserve.covers or (0, count))[0]
    # A new row can show that a row which was set aside belongs with one that a model has seen.
    is_seen = groups.with_any_of(np.flatnonzero(~old.kept_with(rest.rows))) & groups.split
    rows = np.array(rest.rows, int)
    is_kept = ~is_seen[rows] & np.isin(
        np.arange(len(rows)), np.unique(groups.codes[rows], return_index=True)[1]
    )
    is_uniform = np.arange(len(rows)) < rest.uniform

    rng = np.random.default_rng([state.seed, total, 4])
    fresh = groups.draw(rng)
    fresh = fresh[~groups.with_any_of(np.arange(count))[fresh]]
    ratio = len(fresh) / len(np.unique(old.codes[start:]))
    most = min(len(fresh) // 2, state.goal.metric.most_set_aside(state.goal.level))
    size = min(round(ratio * (is_kept & is_uniform).sum()), len(fresh))
    if size < int(_LEAST_SHARE * most * min(len(reserve.rows) / old.count, 1)):
        is_kept, size, start = np.zeros_like(is_kept), most, count
    unlabelled = fresh[size:][~labelled[fresh[size:]]][: round(ratio * (is_kept & ~is_uniform).sum())]
    uniform, others = (
        rng.permutation(np.append(rows[is_kept & kind], new)).tolist()
        for kind, new in ((is_uniform, fresh[:size]), (~is_uniform, unlabelled))
    )
    released = reserve.rows[: state.released] + rows[~is_kept].tolist()
    share = labelled[fresh[size:]].mean() if len(fresh) > size else 0.0
    sample = AuditSample(
        released + reached + uniform + others,
        len(released) + len(reached) + len(uniform),
        sorted(reserve.given + fresh[:size][labelled[fresh[:size]]].tolist()),
        float((reserve.given_share * (count - start) + share * (total - count)) / (total - start)),
        reserve.drawn,
        covers=(start, total),
    )
    return dataclasses.replace(state, reserve=sample, released=len(released))
