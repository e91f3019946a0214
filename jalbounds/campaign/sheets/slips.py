"""Point out a sheet's new classes, and those of them that look like typing slips."""

import collections
import re
from collections.abc import Mapping, Sequence

from jalbounds.core.checks import warn
from jalbounds.data.labels.classes import label_key

_SHORTEST_WORD, _OFTEN = 5, 3


def warn_of_new_classes(known: Sequence[str], typed: Sequence[str]) -> None:
    """In a first sheet all classes are new, so there only a likely slip is named."""
    counts, keys = collections.Counter(map(label_key, typed)), set(map(label_key, known))
    names = {label_key(label): label for label in [*typed, *known]}
    new = sorted(key for key in counts if key not in keys)
    slips = likely_slips({key: _OFTEN if key in keys else counts[key] for key in names})
    if shown := new if known else list(slips):
        doubts = "".join(f" {names[a]!r} may be a typing slip for {names[b]!r}." for a, b in slips.items())
        warn(
            f"new class(es): {', '.join(repr(names[key]) for key in shown)}.{doubts} To correct a label, "
            "change it in the sheet or in one from `jalbounds status --sheet`, and hand that in with "
            "`jalbounds label --replace`"
        )


def likely_slips(counts: Mapping[str, int]) -> dict[str, str]:
    """From how often each class was given: the rare ones that are a slip away from a commoner one."""
    return {
        name: other
        for name in sorted(name for name in counts if counts[name] < _OFTEN)
        for other in counts
        if counts[other] > counts[name] and _is_slip(label_key(name), label_key(other))
    }


def _is_slip(typed: str, meant: str) -> bool:
    """Whether one letter inside a long word is added, lost, changed, or swapped with the next.

    Classes differ on purpose by a number, a short word, a prefix or a last letter.
    """
    ours, theirs = (re.findall(r"[^\W\d_]+|\d+", text) for text in (typed, meant))
    if len(ours) != len(theirs):
        return False
    differing = [pair for pair in zip(ours, theirs, strict=True) if pair[0] != pair[1]]
    if len(differing) != 1:
        return False
    short, long = sorted(differing[0], key=len)
    same = next((at for at, letter in enumerate(short) if letter != long[at]), len(short))
    if len(long) < _SHORTEST_WORD or not long.isalpha() or not same:
        return False
    one, other = short[same:], long[same:]
    is_changed = len(one) > 1 and one[1:] == other[1:]
    return one == other[1:] or is_changed or one == other[1::-1] + other[2:]
