import shutil
import sys
import tomllib
from pathlib import Path
from subprocess import check_output

from live import ROOT
from plugin import unpacked_wheel


def test_the_wheel_holds_every_source_file_and_runs_the_demo_by_itself(tmp_path):
    folders = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]
    project, expected = tmp_path / "project", set()
    for package, folder in folders.items():
        copy = shutil.copytree(ROOT / folder, project / folder, ignore=shutil.ignore_patterns("__pycache__"))
        expected |= {Path(*package.split("."), f.relative_to(copy)) for f in copy.rglob("*") if f.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, project)
    site = unpacked_wheel(project, tmp_path)
    assert {file.relative_to(site) for file in (site / "hire").rglob("*") if file.is_file()} == expected

    script = "import hire.cli.main as cli; print(cli.__file__, flush=True); cli.main()"
    demo = ["demo", "netchain", "--switch", "builtin", "--net", "local", "--topology", "triangle"]
    printed = check_output(
        [sys.executable, "-c", script, *demo], env={"PYTHONPATH": site}, cwd="/", text=True
    )
    assert printed.startswith(str(site))
    assert printed.endswith("checks passed.\n")
