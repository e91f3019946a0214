"""The code in the manual and the notebooks runs. `practice.py` has its own test beside the commands."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE = {
    page.name: re.findall(r"```python\n(?!import csv)(.*?)```", page.read_text(encoding="utf-8"), re.S)
    for page in PAGES
}
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("page", [name for name, code in CODE.items() if code])
def test_a_pages_examples_hold(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(CODE[page])
    assert "assert " in code or "print(" in code
    exec(compile(code, page, "exec"), {"__name__": __name__})
    plt.close("all")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_lead_to_files_and_to_one_heading():
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            assert not anchor or anchors(target).count(anchor) == 1, (page.name, name, anchor)


@pytest.mark.parametrize("path", NOTEBOOKS[1:], ids=lambda path: path.stem)
def test_a_notebooks_code_runs(path, capsys):
    """In this process, which has compiled much of it already. The first cell only installs."""
    install, *cells = (cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code")
    code = "\n".join(cells).replace("ARGUMENTS = []", 'ARGUMENTS = ["kantorovich", "--scale", "0.001"]')
    exec(compile(code, path.name, "exec"), {"__name__": __name__})
    plt.close("all")
    printed = capsys.readouterr().out.split()
    assert printed and "nan" not in printed and install in nbformat.read(NOTEBOOKS[0], 4).cells[1].source


def test_the_quick_start_runs_in_a_kernel(tmp_path):
    notebook = nbformat.read(NOTEBOOKS[0], as_version=4)
    nbclient.NotebookClient(notebook, timeout=400, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert outputs and not [output.text for output in outputs if "nan" in output.get("text", "").split()]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_with_its_outputs_and_no_paths(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell.outputs]
    assert outputs and all(output.get("name", "stdout") == "stdout" for output in outputs)
    texts = [output.get("text", "") + output.get("data", {}).get("text/plain", "") for output in outputs]
    assert not re.search(r"(^|\s)/\w+/|Traceback", "\n".join(texts))
