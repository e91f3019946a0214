"""Markdown tables, and the machine that the figures come from."""

from collections.abc import Iterable

from jalbounds.integrations.experiments.speed import device_name


def print_row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(titles)
    print("|" + "---|" * len(titles))


def print_machine() -> None:
    print(device_name())
