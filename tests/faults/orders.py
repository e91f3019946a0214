"""The table of the files in `models-format-2`, with texts of over 5,000 letters and 45 shops."""

import numpy as np
import pandas as pd

ROWS = np.arange(200)
WORDS = ["the", "item", "was", "late", "fine", "lost"]
NOTES = [
    " ".join([WORDS[at % 6], WORDS[at // 6]] * (700 if at % 5 else 2) + ["at last"] * at) for at in range(36)
]
ORDERS = pd.DataFrame(
    {
        "grams": (500 + 100 * np.sin(ROWS**2) + 200 * np.sign(np.sin(ROWS**2))).round(2),
        "colour": np.array(["red", "green", "blue"])[ROWS % 3],
        "shop": [f"shop{at}" for at in ROWS * 7 % 45],
        "note": [NOTES[at] for at in ROWS * 5 % 36],
    }
)
TRUTH = np.where(ORDERS.grams > 500, "heavy", "light")
