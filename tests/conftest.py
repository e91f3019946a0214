import gc
import os
import tempfile
from pathlib import Path

import jax
import jax.experimental
import matplotlib
import pytest

matplotlib.use("Agg")

# The tests' arrays are small, so nearly all their time is compilation. These flags cut it to a third.
QUICK_COMPILATION = "--xla_backend_optimization_level=0"
if jax.__version_info__ < (0, 11):
    QUICK_COMPILATION += " --xla_cpu_use_fusion_emitters=false"
    # The workers fill the cores already, so sharing out one program's work only adds to it.
    QUICK_COMPILATION += " --xla_cpu_parallel_codegen_split_count=1 --xla_cpu_multi_thread_eigen=false"
os.environ.setdefault("XLA_FLAGS", QUICK_COMPILATION)
# Workers, notebooks and commands share what any of them compiles. Each run starts with an empty cache.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    CACHE = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    os.environ |= {"JAX_COMPILATION_CACHE_DIR": CACHE.name, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
# Workers share the cores, and threads of a linear-algebra library that wait for each other would spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Tracing makes millions of small objects. Looking for cycles among them so often takes a fifth of the time.
gc.freeze()
gc.set_threshold(100_000, 50, 100)
jax.config.update("jax_traceback_in_locations_limit", 0)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_num_cpu_devices", 4)


@pytest.fixture(autouse=True, scope="module")
def room_for_programs():
    """Each compiled program holds some memory maps, and XLA crashes at Linux's usual limit of 65,530."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 45_000:
        jax.clear_caches()


@pytest.fixture
def float64():
    # Colab's JAX still has it under `experimental`.
    with (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64():
        yield
