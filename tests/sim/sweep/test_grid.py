"""Grid files."""

import pytest

from hire.common.errors import InputError
from hire.sim.sweep.grid import SHIPPED, load_grid


def load(tmp_path, text):
    (tmp_path / "grid.yaml").write_bytes(text.encode())
    return load_grid(tmp_path / "grid.yaml").runs


def test_a_grid_is_the_product_of_its_axes_with_the_seed_slowest(tmp_path):
    runs = load(
        tmp_path, "topology: fat-tree:2\nduration: 2m\nmu: [0.5, 1]\nseeds: [3, 1]\nswitches: Random2"
    )
    assert [(run.seed, run.mu) for run in runs] == [(3, 0.5), (3, 1), (1, 0.5), (1, 1)]
    assert {(run.policy, run.switches, run.duration) for run in runs} == {("hire-plus", "random2", 120)}


def test_a_range_includes_its_end_and_gathers_no_rounding_error(tmp_path):
    runs = load(tmp_path, "topology: single\nmu: {from: 0.1, to: 0.3, step: 0.1}\nseeds: {from: 4, to: 5}")
    assert [(run.seed, run.mu) for run in runs] == [(s, mu) for s in (4, 5) for mu in (0.1, 0.2, 0.3)]


def test_faults_and_fairness_are_axes(tmp_path):
    runs = load(
        tmp_path, "topology: single\nslow: [0, 0.1]\nfailures: 2\nfairness: {from: 0, to: 1, step: 1}"
    )
    assert [(r.slow, r.failures, r.fairness) for r in runs] == [(s, 2, f) for s in (0, 0.1) for f in (0, 1)]


def test_any_flag_is_an_axis_and_a_longer_one_keeps_the_runs_of_a_shorter(tmp_path):
    runs = load(tmp_path, "topology: [single, fat-tree:2]\nLoad: {from: 1, to: 2, step: 1}\nseeds: [0, 1]")
    cells = [(s, t, x) for s in (0, 1) for t in ("single", "fat-tree:2") for x in (1, 2)]
    assert [(run.seed, run.topology, run.load) for run in runs] == cells
    assert load(tmp_path, "topology: single\nload: 2") == (runs[1],)


def test_a_list_of_traces_is_one_input_and_a_list_of_lists_an_axis(tmp_path):
    for name in "ab":
        (tmp_path / name).touch()
    assert [len(run.trace) for run in load(tmp_path, "topology: single\ntrace: [a, b]")] == [2]
    assert [len(run.trace) for run in load(tmp_path, "topology: single\ntrace: [[a], [a, b]]")] == [1, 2]


def test_an_option_varies_only_the_policies_that_have_it(tmp_path):
    (tmp_path / "mine.py").write_text(
        "class Mine:\n    def __init__(self, limit=1): ...\n    def round(): ..."
    )
    runs = load(tmp_path, "topology: single\npolicies: [k8, mine.py]\noptions: {limit: [1, 2]}")
    assert [run.options for run in runs] == [{}, {"limit": "1"}, {"limit": "2"}]
    assert load_grid(tmp_path / "grid.yaml").varied(runs[2]) == {"options": {"limit": "2"}}
    with pytest.raises(InputError, match="option limit=many"):
        load(tmp_path, "topology: single\npolicies: [mine.py]\noptions: {limit: [1, many]}")


@pytest.mark.filterwarnings("error")
def test_a_flag_is_idle_only_if_it_is_so_in_every_run(tmp_path):
    load(tmp_path, "topology: single\nnetwork: [none, fluid]\nbandwidth: 5Mbit")
    with pytest.warns(UserWarning, match="--bandwidth has no effect"):
        load(tmp_path, "topology: single\nbandwidth: [null, 5Mbit]")


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    clean = load(tmp_path, "topology: fat-tree:2\nwarm-up: 1m\npolicies: [hire]\n")
    assert load(tmp_path, "\ufeffTopology: Fat-Tree:2\r\n\r\nWARM_UP: 60\r\nPolicies: HIRE\r\n") == clean


def test_files_are_found_from_the_folder_of_the_grid(tmp_path):
    (tmp_path / "t.csv").touch()
    (tmp_path / "net.yaml").write_text("fat-tree: 2")
    (run,) = load(tmp_path, "trace: t.csv\ntopology: net.yaml")
    assert (run.trace, run.topology) == ((tmp_path / "t.csv",), str(tmp_path / "net.yaml"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("policy: hire", "policy: unknown key 'policy'; did you mean 'policies'"),
        ("policies: [hire, hyre]", r"policies\[1\]: unknown policy 'hyre'; did you mean 'hire'"),
        ("policies: []", "policies: should have at least one value"),
        ("mu: [0.5, 50]", r"mu\[1\]: should be less than or equal to 1"),
        ("mu: [nan]", r"mu\[0\]: should be"),
        ("mu: [0.5, 0.50]", r"mu\[1\]: 0.5 is given twice"),
        ("mu: {from: 1, to: 0}", "mu.to: should be at least"),
        ("mu: {from: 0, to: 1, step: 1e-12}", "mu: more than 20,000 values"),
        ("seeds: 3", "seeds: should name each seed"),
        ("switches: [random]", r"switches\[0\]: .* did you mean 'random2'"),
        ("duration: soon", "duration: 'soon' is not a time"),
        ("trace: absent.csv", r"trace\[0\]: there is no file .*absent.csv"),
        ("topology: fat-tree:3", "topology: "),
        ("load: [1, -1]", r"load\[1\]: should be greater than 0"),
        ("load: []", "load: should have at least one value"),
        ("load: {from: 1, to: 2}", "load.step: this key is required"),
        ("duration: [60, 1m]", r"duration\[1\]: 1m is given twice"),
        ("topology: [single, fat-tree:3]", r"topology\[1\]: "),
        ("version: 2", "version: should be 1"),
    ],
)
def test_a_fault_is_reported_at_its_place(tmp_path, line, message):
    with pytest.raises(InputError, match=f"grid.yaml:2: {message}"):
        load(tmp_path, f"preset: paper\n{line}\n")


def test_too_many_runs_are_refused_before_they_are_listed(tmp_path):
    with pytest.raises(InputError, match="100,020,001 runs are more than"):
        load(tmp_path, "mu: {from: 0, to: 1, step: 0.0001}\nseeds: {from: 0, to: 10000}")


def test_a_misspelt_name_gets_the_nearest_grid():
    with pytest.raises(InputError, match="did you mean 'quick'"):
        load_grid("quik")


def test_the_shipped_grids_need_no_download_and_compare_the_same_policies():
    grids = {name: load_grid(name).runs for name in SHIPPED}
    assert sorted(grids) == ["overnight", "paper", "quick"]
    assert len(grids["paper"]) == 1080
    assert {run.topology for run in grids["paper"] + grids["overnight"]} == {"fat-tree:26"}
    for runs in grids.values():
        assert not any(run.trace for run in runs)
        assert {run.policy for run in runs} >= {run.policy for run in grids["paper"]}
