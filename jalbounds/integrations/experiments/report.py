"""Markdown tables, and the machine that the figures come from."""

import os
from collections.abc import Iterable

import jax


def print_row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(titles)
    print("|" + "---|" * len(titles), flush=True)


def print_machine() -> None:
    device = jax.devices()[0]
    print(f"jax {jax.__version__} on {device.device_kind} ({device.platform}), {os.cpu_count()} CPU cores")
