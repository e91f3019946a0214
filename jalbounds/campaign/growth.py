"""Rows that join a table. They take the next positions, and no earlier audit speaks for them."""

import dataclasses

import numpy as np

from jalbounds.campaign.samples import AuditSample
from jalbounds.campaign.state import AuditState, CampaignState
from jalbounds.data.groups.partition import Groups

_ENOUGH = 2
"""A reserve is replaced if new rows alone give one so many times as large. Its limit is raised as much."""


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
    """Among the rows that no audit has reached, each new one gets the chance that an old one has."""
    reserve, count, total = state.reserve, len(old.codes), len(labelled)
    reached = [] if state.sample.is_late else state.audited
    rest, start = reserve.after(state.released + len(reached)), (reserve.covers or (0, count))[0]
    rng = np.random.default_rng([state.seed, total, 4])
    drawn, rows = groups.draw(rng), np.array(rest.rows, int)
    fresh = drawn[~groups.with_any_of(np.arange(count))[drawn]]
    is_uniform = np.arange(len(rows)) < rest.uniform
    # A new row can show that a row which was set aside belongs with one that a model has seen.
    is_seen = groups.with_any_of(np.flatnonzero(~old.kept_with(rows))) & groups.split
    is_first = np.isin(np.arange(len(rows)), np.unique(groups.codes[rows], return_index=True)[1])
    is_kept = ~is_seen[rows] & is_first

    old_groups, most = len(np.unique(old.codes[start:])), state.goal.metric.most_set_aside(state.goal.level)
    size = (is_kept & is_uniform).sum() * (1 + len(fresh) / old_groups)
    if _ENOUGH * size < min(len(fresh) // 2, most):
        is_kept, start, chances = np.zeros_like(is_kept), count, (min(0.5, most / len(fresh)), 0.0)
    else:
        is_kept &= rng.random(len(rows)) * size < _ENOUGH * most
        unlabelled = max(old_groups * (1 - reserve.given_share), 1)
        chances = (is_kept & is_uniform).sum() / old_groups, (is_kept & ~is_uniform).sum() / unlabelled
    # The first chance is to join the uniform rows, and the second those that are drawn without a label.
    coins = rng.random(len(fresh))
    joins = coins < chances[0], (coins >= chances[0]) & (coins < sum(chances)) & ~labelled[fresh]

    # A group that has gained rows must give each of its rows the same chance.
    other = drawn[np.argsort(groups.codes[drawn])][groups.codes[rows]]
    kept = np.where((other >= count) & (is_uniform | ~labelled[other]) & groups.split, other, rows)
    uniform, others = (
        rng.permutation(np.append(kept[is_kept & kind], fresh[new])).tolist()
        for kind, new in zip((is_uniform, ~is_uniform), joins, strict=True)
    )
    released = reserve.rows[: state.released] + rows[~is_kept].tolist()
    chosen = released + reached + uniform + others
    given = np.intersect1d(chosen, np.append(reserve.given, count + np.flatnonzero(labelled[count:])))
    share = labelled[fresh[~joins[0]]].mean() if not joins[0].all() else 0.0
    sample = AuditSample(
        chosen,
        len(chosen) - len(others),
        given.astype(int).tolist(),
        float((reserve.given_share * (count - start) + share * (total - count)) / (total - start)),
        reserve.drawn,
        covers=(start, total),
    )
    return dataclasses.replace(state, reserve=sample, released=len(released))
