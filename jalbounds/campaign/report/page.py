"""A campaign on one self-contained HTML page, for a colleague."""

import base64
import collections
import io
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from jalbounds.campaign.estimates import commonest_confusions
from jalbounds.campaign.finishing.doubts import hits
from jalbounds.campaign.report.intervals import audit_keys, spelled
from jalbounds.campaign.report.status import Status
from jalbounds.campaign.sheets.slips import likely_slips
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.certify.views import as_html, bullets, element, html_table
from jalbounds.core.checks import require
from jalbounds.data.files.write import contents, replacing
from jalbounds.data.labels.classes import label_text

_GENERATOR = element("meta", name="generator", content="jalbounds")
_POLICY = {
    "http-equiv": "Content-Security-Policy",
    "content": "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
}
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 46em; margin: 2em auto; padding: 0 1em }
body { overflow-wrap: anywhere } h1 { font-size: 1.6em } h2 { font-size: 1.15em; margin-top: 1.8em }
table { border-collapse: collapse } tr + tr { border-top: 1px solid #dde1e5 } img { max-width: 100% }
section { border-left: 5px solid; padding: 1px 1em; background: #f6f7f8 } section h2 { margin-top: 0.8em }
"""


def write_page(
    path: str | os.PathLike, now: Snapshot, status: Status, title: str, describe: Callable[[int], str]
) -> None:
    """`describe` names a row for a reader. Of the files that may be at `path`, only a report is replaced."""
    seen = replaceable_page(path := Path(path))
    colour = "#1a7f37" if status.stop else "#b26a00"
    verdict = element(
        "section",
        element("h2", status.headline),
        element("p", status.claim()),
        style=f"border-color:{colour}",
    )
    sections: dict[str, Sequence[Element | None]] = {
        "What it rests on": []
        if status.vacuous
        else [element("p", "The bound assumes that:"), bullets(status.assumptions)],
        "Progress": [element("p", status.counts_in_words), _chart(now, status)],
        "Each class": [
            element("p", "These are estimates, with 95% intervals, and no bounds."),
            status.class_table(),
        ]
        * bool(status.classes),
        "Confusions": _confusions(now.shown),
        "Labels that look like slips": _slips(now.shown, status, describe),
    }
    head = element(
        "head",
        element("meta", charset="utf-8"),
        _GENERATOR,
        element("meta", **_POLICY),
        element("meta", name="viewport", content="width=device-width"),
        element("title", title),
        element("style", _STYLE),
    )
    parts = (part for name, body in sections.items() if body for part in (element("h2", name), *body))
    body = element("body", element("h1", title), verdict, element("p", status.advice), *parts)
    with replacing(path, seen) as file:
        file.write(f"<!DOCTYPE html>\n{as_html(element('html', head, body, lang='en'))}\n")


def replaceable_page(path: Path) -> bytes | None:
    require(path.suffix.lower() in (".html", ".htm"), f"to write {path}, its name must end in .html")
    require(path.parent.is_dir(), f"cannot write {path}: there is no folder {path.parent}")
    seen = contents(path)
    require(
        seen is None or as_html(_GENERATOR).encode() in seen[:200],
        f"{path} exists and is no report; give another name",
    )
    return seen


def _chart(now: Snapshot, status: Status) -> Element | None:
    from matplotlib.figure import Figure

    goal, given = now.state.goal, int(now.answers.labelled.sum())
    axes = Figure(figsize=(7, 2.8), layout="constrained").subplots()
    if goal.screens:
        hit = hits(now)
        found = status.counts["found"] - hit.sum() + np.cumsum(np.append(0, hit))
        axes.plot(np.arange(given - len(hit), given + 1), found)
        axes.set(ylabel=(what := "positives found"))
    elif status.estimate is None or status.interval is None:
        return None
    else:
        points = [(labels, value) for labels, value, of in now.state.progress or () if of == goal.measured]
        axes.plot(*np.reshape(points, (-1, 2)).T, marker=".", label="the model's own estimate")
        ends = np.abs(np.subtract(status.interval, status.estimate))[:, None]
        axes.errorbar([given], [status.estimate], ends, fmt="o", capsize=4, label="now, with its interval")
        if goal.level:
            axes.axhline(goal.level, color="grey", linestyle="--", label="the goal")
        axes.set(ylabel=(what := goal.metric_name))
        axes.legend(frameon=False)
    axes.set(xlabel="labels given")
    axes.set_xlim(left=0)
    axes.set_ylim(bottom=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.figure.savefig(image := io.BytesIO(), format="svg", metadata={"Date": None})  # type: ignore[union-attr]
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    return element("img", src=source, alt=f"A chart of the {what} against the labels given")


def _confusions(now: Snapshot) -> list[Element]:
    found, how = now.estimate.confusions or [], "as the model's own probabilities suggest them"
    if keys := audit_keys(now):
        classes, numbers = np.unique(keys, return_inverse=True)
        np.add.at(counts := np.zeros((len(classes), len(classes))), tuple(numbers.reshape(2, -1)), 1)
        found, how = commonest_confusions(counts, classes), f"on the audit's {len(keys[0]):,} random rows"
    if not now.estimate.classes or now.state.goal.screens:
        return []
    names = {
        key: name for name, key in spelled(now, {key: key for pair in found for key in pair[:2]}).items()
    }
    rows = [(names[true], names[said], f"{share:.2%}") for true, said, share in found]
    table = html_table(("true class", "the model says", "share of all rows"), rows)
    return (
        [element("p", f"The commonest errors, {how}."), table]
        if rows
        else [element("p", f"There are no errors {how}.")]
    )


def _slips(now: Snapshot, status: Status, describe: Callable[[int], str]) -> list[Element]:
    labels, parts = now.answers.labels, []
    if rows := [row for row in status.doubted if now.answers.labelled[row] and now.population.present[row]]:
        parts.append(
            element("p", "The other labels speak most against these. They may be right all the same.")
        )
        parts.append(html_table(("row", "label"), [(describe(row), label_text(labels[row])) for row in rows]))
    counts = (
        collections.Counter(map(label_text, labels[now.answers.labelled])) if now.estimate.classes else {}
    )
    if slips := likely_slips(counts):
        parts.append(
            bullets(f"The class {one!r} may be a typing slip for {other!r}." for one, other in slips.items())
        )
    return parts or [element("p", "None stands out.")]
