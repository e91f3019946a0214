"""The parts of a result's view in a notebook or on a page. As elements, they keep text as text."""

from collections.abc import Iterable, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

_CELL = "text-align:left;padding:2px 14px 2px 0;vertical-align:top"


def element(name: str, /, *children: Element | str | None, **attributes: str) -> Element:
    """A child that is None is left out."""
    made = Element(name, attributes)
    for child in children:
        if isinstance(child, Element):
            made.append(child)
        elif child and len(made):
            made[-1].tail = (made[-1].tail or "") + child
        elif child:
            made.text = (made.text or "") + child
    return made


def html_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Element:
    lines = [("th", header)] * bool(header) + [("td", row) for row in rows]
    return element(
        "table",
        *(element("tr", *(element(kind, str(cell), style=_CELL) for cell in row)) for kind, row in lines),
    )


def bullets(entries: Iterable[str]) -> Element:
    return element("ul", *(element("li", entry) for entry in entries))


def folded(title: str, body: Element) -> Element:
    return element("details", element("summary", title), body)


def as_html(root: Element) -> str:
    return ElementTree.tostring(root, encoding="unicode", method="html")


def notebook_view(title: str, *parts: Element | None) -> str:
    """The classes keep a notebook from reading `$` in a user's text as the start of a formula."""
    return as_html(
        element(
            "div", element("p", element("b", title)), *parts, **{"class": "tex2jax_ignore mathjax_ignore"}
        )
    )
