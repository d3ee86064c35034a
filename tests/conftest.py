import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

from hire.common.cgroups import missing_for_containers
from hire.common.errors import unknown
from hire.profiler.stressors import missing_for_stress
from hire.testbed.setups import missing_for_bmv2, missing_for_mininet

SHARED = Path(__file__).parents[2] / "shared"


def pytest_collection_modifyitems(items):
    """Skips what this machine cannot run, unless HIRE_REQUIRE names it: then that is a failure.

    A test states a need by the marker of that name, and its need for real traces by the `shared` fixture.
    """
    missing = {
        "bmv2": missing_for_bmv2(),
        "mininet": missing_for_mininet(),
        "cgroups": missing_for_containers(),
        "stress": missing_for_stress(),
        "p4c": not shutil.which("p4c-bm2-ss") and "p4c-bm2-ss is not on PATH",
        "chromium": not shutil.which("chromium") and "chromium is not on PATH",
        "shell": not os.environ.get("HIRE_SHELL_PYTHON") and "HIRE_SHELL_PYTHON is not set; use make test",
        "redis": not shutil.which("redis-benchmark") and "redis-benchmark is not on PATH",
        "torch": not find_spec("torch") and "PyTorch is not installed",
        "shared": not (SHARED / "data").is_dir() and "the real traces are not in ../shared/data",
    }
    for need in os.environ.get("HIRE_REQUIRE", "").split():
        if need not in missing:
            raise pytest.UsageError(f"HIRE_REQUIRE: {unknown('need', need, missing)}")
        if missing[need]:
            raise pytest.UsageError(f"the {need} tests are required here, but {missing[need]}")
    for item in items:
        for need, reason in missing.items():
            if reason and (item.get_closest_marker(need) or (need == "shared" and need in item.fixturenames)):
                item.add_marker(pytest.mark.skip(reason=str(reason)))


@pytest.fixture(scope="session")
def shared():
    """The folder beside this checkout that holds real traces, which are not ours to publish."""
    return SHARED
