"""Find the column that says whose row this is, from the columns' names and from which rows are alike."""

import dataclasses
import re
from collections.abc import Callable, Sequence

import numpy as np

from jalbounds.data.features.columns import Column, name_words
from jalbounds.data.groups.partition import Groups

_PERSON = (
    "patient|pat|pt|subject|subj|participant|person|individual|customer|cust|client|user|member|student|pupil"
    "|respondent|employee|donor|speaker|author|writer|player|household|family|animal|mouse|account|applicant"
)
_THING = (
    "item|image|img|photo|file|document|doc|text|sentence|example|instance|question|ticket|case|specimen"
    "|slide|scan|video|clip|recording|conversation|thread|session|molecule|compound|reviewer"
)
_KEY = "id|uuid|guid|uid|key|code|number|num|nbr|no|nr|name|hash"
_OF_PERSON = re.compile(
    rf"(.* )?({_PERSON}) ?({_KEY})|({_PERSON})|({_KEY}) ({_PERSON})|mrn|pid|e ?mail|username"
)
_OF_THING = re.compile(rf"(.* )?({_THING}) ?({_KEY}|path)|id|uuid|guid|uid|url|path")
_OF_ANYTHING = re.compile(rf".*(id|nummer)|.* ({_KEY})|id .*")
_OF_REPEAT = re.compile(
    r"(annotator|rater|coder|labell?er|judge|reviewer|assessor|grader|worker|visit|repeat|repetition"
    rf"|replicate|rep|trial|attempt|wave|copy|frame)( ?({_KEY}|index))?"
)
_PLACEHOLDER = re.compile(r"unknown|anonymous|anon|guest|missing|deleted|\[deleted\]|n\.?a|0+|-1")
_FEWEST_CODES, _FEWEST_KEYS, _FEWEST_OTHERS, _PLACEHOLDER_SIZE = 3, 8, 16, 10
_ALIKE, _VERY_ALIKE, _MOST_TRIED, _FAR_IN_RANK = 0.4, 0.8, 3, 0.15

Nearest = Callable[[Column | None, np.ndarray | None], tuple[np.ndarray, np.ndarray] | None]
"""Some rows, and the nearest other row of each: without a column, and among rows with other codes."""


def counts_repeats(column: Column) -> bool:
    """Whether the column tells the rows of one group apart, as an annotator's name or a visit's number."""
    return bool(_OF_REPEAT.fullmatch(name_words(column.name)))


def names_a_person(column: Column) -> bool:
    return bool(_OF_PERSON.fullmatch(name_words(column.name)))


def by_column(column: Column, *, stated: bool = False) -> Groups:
    """Rows with one value belong together. A row with an empty cell stands alone."""
    basis = f"rows with the same {column.name!r}"
    return Groups.of(column.values, basis, stated=stated, column=column.name, alone=column.gaps)


def by_identifier(columns: Sequence[Column], rows: int, nearest: Nearest) -> Groups:
    """The groups of the identifier that repeats.

    A person's or an item's counts by its name. Any other column counts if the features predict its value,
    since only then can a model memorise its groups. Of several, one that they predict comes first.
    """
    # With each: whether the features hide it, and whether it is a person's.
    found: list[tuple[Groups, bool, bool]] = []
    unnamed = []
    for column in columns:
        name, values = name_words(column.name), column.values[~column.gaps]
        is_whole = len(values) > 0 and (np.isfinite(values) & (values == np.floor(values))).all()
        if column.is_date or column.entries or not is_whole:
            continue
        is_person = names_a_person(column)
        is_named = is_person or bool(_OF_THING.fullmatch(name))
        kinds = len(np.unique(values))
        if is_named and kinds >= (_FEWEST_CODES if _holds_codes(column) else _FEWEST_OTHERS):
            if groups := by_column(_tidied(column)):
                found.append((groups, _neighbours_agree(groups, nearest(column, None)) < _ALIKE, is_person))
        elif (_FEWEST_KEYS if _OF_ANYTHING.fullmatch(name) else _FEWEST_OTHERS) <= kinds <= 0.9 * len(values):
            unnamed.append(column)
    found += [(groups, False, False) for groups in _predictable(unnamed, nearest)]
    found.sort(key=lambda one: (one[1], one[0].count < _FEWEST_OTHERS, not one[2], one[0].count))
    return found[0][0] if found else Groups.of_single_rows(rows)


def _predictable(columns: list[Column], nearest: Nearest) -> list[Groups]:
    """The groups of those columns whose value a row shares with its nearest, though that is not compared."""
    pairs, found = nearest(None, None) if columns else None, []
    tried = [(_neighbours_agree(groups := by_column(_tidied(one)), pairs), one, groups) for one in columns]
    for share, column, groups in sorted(tried, key=lambda one: -one[0])[:_MOST_TRIED]:
        least = _ALIKE if _OF_ANYTHING.fullmatch(name_words(column.name)) else _VERY_ALIKE
        if share < least or _neighbours_agree(groups, nearest(column, None)) < least:
            continue
        if column.categories is None and (others := nearest(column, groups.codes)):
            # A quantity that follows the features is close to its value in the next group, too.
            ranks = np.unique(column.values, return_inverse=True)[1]
            if np.median(np.abs(ranks[others[0]] - ranks[others[1]])) < _FAR_IN_RANK * ranks.max():
                continue
        found.append(groups)
    return found


def _neighbours_agree(groups: Groups, pairs: tuple[np.ndarray, np.ndarray] | None) -> float:
    """How often a row's nearest is in its group, from 0 for as often as by chance to 1 for always."""
    if pairs is None or not groups:
        return 0.0
    chance = np.sum((groups.sizes / len(groups.codes)) ** 2)
    return float((np.mean(groups.codes[pairs[0]] == groups.codes[pairs[1]]) - chance) / (1 - chance))


def _holds_codes(column: Column) -> bool:
    """`subject` may also head a few school subjects, and `student` a column of yes and no."""
    return column.categories is None or all(re.search(r"\d", name) for name in column.categories[:20])


def _tidied(column: Column) -> Column:
    """An identifier that stands only on each group's first row is filled down. A placeholder is a gap."""
    gaps, values, names = column.gaps, column.values.astype(float), column.categories
    kinds, counts = np.unique(values[~gaps], return_counts=True)
    if counts.max() == 1 and gaps.mean() >= 0.5 and not gaps[0]:
        return dataclasses.replace(column, values=values[~gaps][np.cumsum(~gaps) - 1])
    for kind in kinds[counts >= _PLACEHOLDER_SIZE * np.median(counts)]:
        if _PLACEHOLDER.fullmatch(f"{kind:.0f}" if names is None else names[int(kind)]):
            values[values == kind] = np.nan if names is None else -1
    return dataclasses.replace(column, values=values)
