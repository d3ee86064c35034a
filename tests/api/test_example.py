import shlex
from pathlib import Path

import pytest
from live import EXAMPLES as SOURCE
from typer.testing import CliRunner

from hire.cli.main import app
from hire.common.errors import InputError
from hire.demo.examples import EXAMPLES


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(app, ["example", *arguments], catch_exceptions=False).stdout


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_copy_has_every_file_that_its_commands_name(example, name):
    assert name in example()
    printed = example(name.upper())
    assert f"  cd {name}\n  {EXAMPLES[name].commands[0]}\n" in printed
    copies = [file for file in Path(name).rglob("*") if file.is_file()]
    assert copies and not any(file.is_symlink() for file in copies)
    for word in shlex.split(" ".join(EXAMPLES[name].commands)):
        assert not word.endswith((".py", ".yaml")) or Path(name, word) in copies


def test_every_folder_of_examples_is_listed():
    listed = {Path(source).parts[0] for example in EXAMPLES.values() for source in example.sources}
    assert listed == {path.name for path in SOURCE.iterdir()} - {"__pycache__"}


def test_no_file_is_overwritten_and_none_is_written_beside_it(example):
    Path("visit.py").write_text("mine")
    with pytest.raises(InputError, match=r"visit\.py exists"):
        example("shop", ".")
    assert [(file.name, file.read_text()) for file in Path().iterdir()] == [("visit.py", "mine")]
    with pytest.raises(InputError, match="cannot write there"):
        example("shop", "visit.py/below")
    with pytest.raises(InputError, match="did you mean 'training'"):
        example("trainig")
