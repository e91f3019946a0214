import os

import jax
import jax.experimental
import matplotlib
import pytest

matplotlib.use("Agg")

# The tests' arrays are small, so nearly all their time is compilation. These flags cut it to a third.
QUICK_COMPILATION = "--xla_backend_optimization_level=0"
if jax.__version_info__ < (0, 11):
    QUICK_COMPILATION += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", QUICK_COMPILATION)
# Workers share the cores, and threads of a linear-algebra library that wait for each other would spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def strict_ranks():
    with jax.numpy_rank_promotion("raise"):
        yield


@pytest.fixture
def float64():
    # Colab's JAX still has it under `experimental`.
    with (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64():
        yield
