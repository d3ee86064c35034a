"""Histories that could be read in two ways."""

import pytest

from hire.common.errors import InputError
from hire.profiler.history import read_history


def history(tmp_path, header, row):
    (tmp_path / "h.csv").write_text("\n".join([header, *(row(n) for n in range(30))]))
    return read_history(tmp_path / "h.csv")


def test_commas_that_may_separate_thousands_are_refused(tmp_path):
    with pytest.raises(InputError, match="may separate thousands"):
        history(tmp_path, "cpu\tthroughput", lambda n: f"{n / 30:.2f}\t{1500 - 30 * n:,}")


def test_points_beside_decimal_commas_are_refused(tmp_path):
    with pytest.raises(InputError, match="points of 'throughput' may separate thousands"):
        history(tmp_path, "cpu;throughput", lambda n: f"0,{n:02};" + f"{1500 - 30 * n:,}".replace(",", "."))


def test_a_comment_that_names_the_columns_is_not_the_header(tmp_path):
    read = history(tmp_path, "# exported: cpu, disk, slowdown\ncpu,disk,slowdown", lambda n: f"{n / 30},0,2")
    assert read.samples.slowdowns.tolist() == [2] * 30


def test_an_empty_cell_of_its_own_use_is_not_a_zero(tmp_path):
    read = history(tmp_path, "cpu,slowdown,own-cpu,own-disk", lambda n: f"{n / 30},1,0.2,{'0.1' * (n % 2)}")
    assert read.samples.exerts.disk == 0.5
