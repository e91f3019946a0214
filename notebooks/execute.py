"""Run the notebooks and store their outputs: `python notebooks/execute.py [NOTEBOOK ...]`."""

import sys
from pathlib import Path

import nbclient
import nbformat

for path in sys.argv[1:] or sorted(Path(__file__).parent.glob("*.ipynb")):
    notebook = nbformat.read(path, 4)
    nbclient.NotebookClient(notebook, timeout=1800, record_timing=False).execute()
    notebook.metadata.language_info = {"name": "python"}
    nbformat.write(notebook, path)
