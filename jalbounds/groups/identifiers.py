"""Tell from a column's name and values that it says whose row this is, or only which of several."""

import re
from collections.abc import Sequence

import numpy as np

from jalbounds.groups.partition import Groups
from jalbounds.tables.columns import Column, name_words

_PERSON = (
    "patient|pat|pt|subject|subj|participant|person|individual|customer|cust|client|user|member|student|pupil"
    "|respondent|employee|donor|speaker|author|writer|player|household|family|animal|mouse|account|applicant"
)
_THING = (
    "item|image|img|photo|file|document|doc|text|sentence|example|instance|question|ticket|case|specimen"
    "|slide|scan|video|clip|recording|conversation|thread|session|molecule|compound"
)
_KEY = "id|uuid|guid|key|code|number|num|no|nr|name|hash"
_OF_PERSON = re.compile(
    rf"(.* )?({_PERSON}) ?({_KEY})|({_PERSON})|id ({_PERSON})|mrn|pid|uid|e ?mail|username"
)
_OF_THING = re.compile(rf"(.* )?({_THING}) ?({_KEY}|path)|(.* )?(id|uuid|guid)|id .*|url|path")
_OF_REPEAT = re.compile(
    r"(annotator|rater|coder|labell?er|judge|reviewer|assessor|grader|worker|visit|repeat|repetition"
    rf"|replicate|rep|trial|attempt|wave|copy|frame)( ?({_KEY}|index))?"
)
_FEWEST_PEOPLE, _FEWEST_THINGS = 3, 16


def counts_repeats(column: Column) -> bool:
    """Whether the column tells the rows of one group apart, as an annotator's name or a visit's number."""
    return bool(_OF_REPEAT.fullmatch(name_words(column.name)))


def gaps_in(column: Column) -> np.ndarray:
    return np.isnan(column.values) if column.categories is None else column.values < 0


def by_column(column: Column, *, stated: bool = False) -> Groups:
    """Rows with one value belong together. A row with an empty cell stands alone."""
    codes = np.unique(column.values, return_inverse=True)[1]
    keys = np.where(gaps_in(column), -1 - np.arange(len(codes)), codes)
    return Groups.of(keys, f"rows with the same {column.name!r}", stated=stated, column=column.name)


def by_identifier(columns: Sequence[Column], rows: int) -> Groups:
    """The groups of the identifier that repeats. Of several, a person's counts, and else the coarsest."""
    found: list[tuple[bool, int, int, Groups]] = []
    for column in columns:
        name, values = name_words(column.name), column.values[~gaps_in(column)]
        is_person = bool(_OF_PERSON.fullmatch(name))
        if not (is_person or _OF_THING.fullmatch(name)) or counts_repeats(column) or column.is_date:
            continue
        # A bare word such as `student` may also head a column of a few kinds.
        fewest = _FEWEST_PEOPLE if is_person and name not in _PERSON.split("|") else _FEWEST_THINGS
        fewest = _FEWEST_PEOPLE if name in ("patient", "participant") else fewest
        is_whole = not column.entries and not (values % 1).any()
        if is_whole and len(np.unique(values)) >= fewest and (groups := by_column(column)):
            found.append((not is_person, groups.count, len(found), groups))
    return min(found)[-1] if found else Groups.of_single_rows(rows)
