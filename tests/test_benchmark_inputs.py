"""benchmarks/inputs.py, on a wheel that holds a few made-up rows."""

import subprocess
import sys
import zipfile

from live import ROOT

from hire.sim.traces.log import read_log


def test_the_third_and_the_check_point_are_cut_from_the_hour(tmp_path):
    arrivals = [0, 1, 2, 599, 599, 599, 600]
    rows = [f"{at},j_{n},{task},10,50.0,0.3,9" for n, at in enumerate(arrivals) for task in ("M1", "R2_1")]
    with zipfile.ZipFile(tmp_path / "spar.whl", "w") as wheel:
        wheel.writestr("spar/data/samples/sample_tasks.csv", "\n".join(rows))
    subprocess.run([sys.executable, ROOT / "benchmarks/inputs.py", "spar.whl", "."], cwd=tmp_path, check=True)

    def jobs(name):
        return read_log([tmp_path / name]).groups["job"].unique().sort().to_list()

    assert len(jobs("hour.csv.gz")) == len(arrivals)
    assert jobs("third.csv") == ["j_0", "j_3", "j_6"]
    assert jobs("checkpoint.csv") == ["j_0", "j_3"]
    assert (tmp_path / "checkpoint.csv").read_text().startswith("M1,9,j_0,1,Terminated,1,11,50.0,0.3\n")
