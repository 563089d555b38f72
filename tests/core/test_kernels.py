import os
import subprocess
import sys
from importlib import import_module

import pytest
from numba.core import caching

from shapespace.core import kernels

KERNEL_SOURCE = """
from sibling_module import INCREMENT
from shapespace.core.kernels import kernel

@kernel
def add_increment(x):
    return x + INCREMENT
"""


@pytest.fixture
def import_kernel(tmp_path, monkeypatch):
    """Return a function that sets the sibling module's constant and imports the kernel afresh."""
    monkeypatch.syspath_prepend(tmp_path)

    def import_with_increment(increment):
        (tmp_path / "kernel_module.py").write_text(KERNEL_SOURCE)
        (tmp_path / "sibling_module.py").write_text(f"INCREMENT = {increment}")
        kernels._hash_sources.cache_clear()
        for name in "kernel_module", "sibling_module":
            sys.modules.pop(name, None)
        return import_module("kernel_module").add_increment

    return import_with_increment


def test_kernel_is_cached_until_sibling_module_changes(import_kernel):
    assert import_kernel(1)(0) == 1
    reimported = import_kernel(1)
    assert reimported(0) == 1
    assert reimported.stats.cache_hits
    assert import_kernel(20)(0) == 20


def test_kernel_runs_without_writable_cache_directory(import_kernel, monkeypatch):
    def raise_permission_error(_):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", raise_permission_error)
    assert import_kernel(3)(0) == 3


@pytest.mark.parametrize(
    ("environment", "expected"),
    [({"NUMBA_CPU_NAME": "generic"}, 8), ({"NUMBA_CPU_FEATURES": "+avx512f"}, 16)],
)
def test_lane_count_follows_numba_target_not_host(environment, expected):
    code = (
        "from numba.core import codegen;"
        f"codegen.get_host_cpu_features = lambda: {'+avx512f' if expected == 8 else ''!r};"
        "from shapespace.distance.simd import LANES; print(LANES)"
    )
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | environment)
    assert int(output) == expected
