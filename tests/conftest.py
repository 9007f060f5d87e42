import gc
import os
import shutil
import tempfile
import time
from importlib.metadata import version

import pytest
from hypothesis import settings

# Set before JAX starts, and inherited by workers and subprocesses: tests are bound by compilation.
# XLA stops at a flag that it does not know, so the second is only for the release that is known to have it.
OLDER_EMITTERS = " --xla_cpu_use_fusion_emitters=false" if version("jaxlib").startswith("0.10.") else ""
os.environ.setdefault("XLA_FLAGS", f"--xla_backend_optimization_level=0{OLDER_EMITTERS}")
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
gc.set_threshold(100_000)
# Many tests start a process, which would otherwise compile the sources again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
# An operand that silently gains an axis is a mistake more often than not.
os.environ.setdefault("JAX_NUMPY_RANK_PROMOTION", "raise")
# No search downloads weights, or finds those that this machine has. The one test that needs a checkpoint lifts this.
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": os.devnull}
OWN_CACHE = None if "JAX_COMPILATION_CACHE_DIR" in os.environ else tempfile.mkdtemp(prefix="nasjax-tests-")
if OWN_CACHE:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = OWN_CACHE

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_unconfigure():
    if OWN_CACHE:
        shutil.rmtree(OWN_CACHE, ignore_errors=True)


@pytest.fixture(scope="module", autouse=True)
def without_earlier_programs():
    """Each program that a process holds slows its next compilation. A quick file leaves few of them."""
    began = time.process_time()
    yield
    if time.process_time() - began > 20:
        import jax

        jax.clear_caches()
        gc.collect()


@pytest.fixture
def table_file(tmp_path):
    from tests.helpers import table_text

    path = tmp_path / "table.csv"
    path.write_text(table_text())
    return path
