"""Find copies and near copies among free texts."""

import collections
import functools
import re

import numpy as np
import scipy.sparse

from jalbounds.data.features.columns import Column
from jalbounds.data.groups.equal import EqualRows
from jalbounds.data.groups.near import near_copies
from jalbounds.data.groups.partition import Groups

_HASHED_COLUMNS, _MOST_LETTERS, _FEWEST_TEXTS, _FEWEST_WORDS = 64, 2000, 32, 100


def text_copies(column: Column) -> Groups:
    """Equal texts, and those that differ by a typo, a number or a word."""
    basis = f"copies and near copies of a text in {column.name!r}"
    texts = [re.sub(r"\d+", " ", text[:_MOST_LETTERS]) for text in column.categories or ()]
    words = collections.Counter(word for text in texts for word in set(re.findall(r"\w+", text)))
    found = [Groups.of_single_rows(len(texts))]
    # Texts of a small vocabulary are near each other by chance.
    if sum(count > 1 for count in words.values()) >= _FEWEST_WORDS:
        found += _alike(texts, basis, token_pattern=r"\w+")
        found += _alike(texts, basis, analyzer="char_wb", ngram_range=(3, 3))
    return Groups.of(functools.reduce(Groups.joined, found).codes[column.values], basis, alone=column.gaps)


def _alike(texts: list[str], basis: str, **terms: object) -> list[Groups]:
    """By their words, which survive a greeting, or by runs of letters, which survive a typo."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    # What stands in only one text joins none.
    vectors = projected(TfidfVectorizer(min_df=2, binary=True, **terms).fit_transform(texts))
    equal = EqualRows.of(vectors)
    same = Groups.of(equal.sets, basis, alone=np.count_nonzero(vectors, axis=1) == 0)
    # A few forms that differ only in their numbers are a table's wording, and no copies.
    return [near_copies(vectors, equal, basis, is_text=True)] + [same] * (
        same.matter and same.count >= _FEWEST_TEXTS
    )


def projected(rows: scipy.sparse.csr_array) -> np.ndarray:
    """A few dense columns that keep the distances of a wide matrix: its own, added up with random signs."""
    used, columns = np.unique(rows.indices, return_inverse=True)
    rng, width = np.random.default_rng(0), len(used)
    rows = scipy.sparse.csr_array((rows.data, columns, rows.indptr), (rows.shape[0], width))
    # Each goes to several, so that no two columns end up as one.
    places = np.repeat(np.arange(width), 4), rng.integers(_HASHED_COLUMNS, size=4 * width)
    folding = scipy.sparse.csr_array((rng.choice([-1.0, 1.0], 4 * width), places), (width, _HASHED_COLUMNS))
    return ((rows @ folding) @ np.eye(_HASHED_COLUMNS)).astype(np.float32)
