import re
from pathlib import Path

import jalbounds
from jalbounds.certify import premises
from jalbounds.certify.premises import Premise

PACKAGE = Path(jalbounds.__file__).parent


def test_the_manual_lists_every_premise_with_what_enforces_it():
    values = [value.values() if isinstance(value, dict) else [value] for value in vars(premises).values()]
    listed = [
        one for some in values for one in some if isinstance(one, Premise) and one.allows != "indicative"
    ]
    rows = {f"| {re.sub(r'{[^}]*}', '…', one.wording)} | {one.upheld} |" for one in listed if one.upheld}
    proofs = (Path(__file__).parents[2] / "docs" / "proofs.md").read_text(encoding="utf-8")
    page = proofs.split("\n## Premises\n")[1].splitlines()
    assert len(rows) == len(listed) > 40
    assert rows == {line for line in page if line.startswith("| ") and not line.startswith("| premise |")}


def test_no_other_module_words_a_premise():
    wording = [
        path.name for path in PACKAGE.rglob("*.py") if re.search(r'Premise\(\s*"', path.read_text("utf-8"))
    ]
    assert wording == ["premises.py"]
