"""For the tests and the doctests alike."""

import secrets
import types

import pytest

from jalbounds.certify import draws


@pytest.fixture(scope="session", autouse=True)
def _seed_0_by_default():
    """An audit's order is fresh unless a seed is given, and a test must give the same result every time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(draws, "secrets", types.SimpleNamespace(randbelow=lambda _: 0))
        yield


@pytest.fixture
def fresh_randomness(monkeypatch):
    monkeypatch.setattr(draws, "secrets", secrets)
