import jax
import matplotlib
import pytest

matplotlib.use("Agg")


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield
