"""What conftest.py does in a clone that has no ../shared beside it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("required", "status", "said"),
    [
        ("", pytest.ExitCode.OK, "1 passed, 1 skipped"),
        ("shared", pytest.ExitCode.USAGE_ERROR, "../shared"),
        ("sharde", pytest.ExitCode.USAGE_ERROR, "sharde"),
    ],
)
def test_missing_traces_are_a_skip_unless_they_are_required(required, status, said, tmp_path):
    tests = tmp_path / "clone/tests"
    tests.mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("conftest.py"), tests)
    (tests / "test_two.py").write_text("def test_plain(): pass\ndef test_real(shared): assert False\n")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"],
        cwd=tests,
        env=os.environ | {"HIRE_REQUIRE": required},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == status
    assert said in done.stdout + done.stderr
