"""A workbook of made-up reviews, and a person who labels its sheets."""

import numpy as np
import openpyxl

WORDS = {
    "01": ["excellent", "lovely", "delighted", "perfect"],
    "3-4": ["broken", "awful", "refund", "useless"],
    "=late": ["delayed", "waiting", "courier", "tracking"],
}
FILLERS = ["the", "parcel", "was", "really", "item", "today", "shop", "order", "my", "very", "and", "it"]


def reviews(count, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.choice(list(WORDS), count).tolist()
    texts = [
        " ".join(rng.permutation([*rng.choice(WORDS[one], 3), *rng.choice(FILLERS, 4)])) for one in labels
    ]
    return texts, labels


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def fill_workbook(path, truth, count=None):
    """Type each label as text, by the row's id."""
    book = openpyxl.load_workbook(path)
    header, *rows = book.active.iter_rows()
    at = [cell.value for cell in header].index("id")
    for row in rows[:count]:
        row[1].value, row[1].data_type = truth[int(row[at].value)], "s"
    book.save(path)
    return [int(row[at].value) for row in rows]
