import os
import shutil
from pathlib import Path

import pytest

from hire.profiler.cgroups import controls
from hire.profiler.stressors import missing_for_stress
from hire.testbed.setups import missing_for_bmv2, missing_for_mininet

SHARED = Path(__file__).parents[2] / "shared"


def missing_for_cgroups():
    with controls() as ours:
        return ours.lacks.get("cpu") or ours.lacks.get("memory")


def pytest_collection_modifyitems(items):
    """Skips what this machine cannot run, unless HIRE_REQUIRE names it: then that is a failure."""
    lacks = {
        "bmv2": (lack := missing_for_bmv2()) and lack.what,
        "mininet": (lack := missing_for_mininet()) and lack.what,
        "cgroups": (lack := missing_for_cgroups()) and lack.what,
        "stress": (lack := missing_for_stress()) and lack.what,
        "p4c": None if shutil.which("p4c-bm2-ss") else "p4c-bm2-ss is not on PATH",
        "chromium": None if shutil.which("chromium") else "chromium is not on PATH",
        "shell": None
        if os.environ.get("HIRE_SHELL_PYTHON")
        else "HIRE_SHELL_PYTHON is not set; use make test",
    }
    for need in os.environ.get("HIRE_REQUIRE", "").split():
        if lacks[need]:
            raise pytest.UsageError(f"the {need} tests are required here, but {lacks[need]}")
    for item in items:
        for need, lack in lacks.items():
            if lack and item.get_closest_marker(need):
                item.add_marker(pytest.mark.skip(reason=lack))


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the shared data is not beside this checkout")
    return SHARED
