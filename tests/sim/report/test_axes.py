"""What a report's curves run along."""

from itertools import count, product

import pytest
from made_up import write_result

from hire.common.errors import InputError
from hire.sim.report import curves, measures
from hire.sim.report.experiments import load_experiments
from hire.sim.report.figures import FLOW_TIME


@pytest.fixture
def run(tmp_path):
    numbers = count()
    return lambda value=1, summary=(), **config: write_result(
        tmp_path / str(next(numbers)), {"mean_flow_time_s": value, **dict(summary)}, **config
    )


def lines(experiment):
    figure = curves.means(experiment, measures.along_axis(experiment, FLOW_TIME), FLOW_TIME)
    return [line.get_ydata().tolist() for line in figure.axes[0].lines]


def test_the_setting_with_the_most_values_is_the_axis_unless_another_is_asked_for(tmp_path, run):
    for load, mu in product((2, 0.5, 1), (0.5, 1)):
        run(10 * load, load=load, mu=mu)
    experiments, _ = load_experiments([tmp_path])
    assert [(each.axis.name, each.apart) for each in experiments] == [("load", ["mu 0.5"]), ("load", [])]
    assert lines(experiments[0]) == [[5, 10, 20]]
    exported = measures.for_export(experiments[0], measures.along_axis(experiments[0], FLOW_TIME))
    assert exported["load", "mean"].rows() == [(0.5, 5), (1, 10), (2, 20)]
    assert [each.axis.name for each in load_experiments([tmp_path], against="MU")[0]] == ["mu"] * 3
    assert [load_experiments([tmp_path], at=at)[0][0].axis.focus for at in (None, ".50")] == ["2", "0.5"]
    with pytest.raises(InputError, match=r"--at: no run has load 3; choose from 0\.5, 1, 2"):
        load_experiments([tmp_path], at="3")
    with pytest.raises(InputError, match="do not vary 'slow'; they vary load, mu"):
        load_experiments([tmp_path], against="slow")


def test_topologies_are_one_curve_although_the_load_is_fitted_to_each(tmp_path, run):
    for k in (16, 8):
        run(k, {"load": k / 100}, topology=f"fat-tree:{k}")
    (experiment,), _ = load_experiments([tmp_path])
    assert lines(experiment) == [[8, 16]]
    assert experiment.settings["load"] == "0.08, 0.16"


def test_a_number_among_the_options_is_an_axis_and_a_policy_without_it_is_level(tmp_path, run):
    for limit, order in product((10, 2), ("fifo", "lifo")):
        run(limit, policy="mine", options={"limit": str(limit), "order": order})
    run(7)
    (experiment,), _ = load_experiments([tmp_path])
    assert (experiment.axis.name, experiment.size) == ("option limit", 5)
    assert experiment.policies == ["hire", "mine, order=fifo", "mine, order=lifo"]
    assert lines(experiment) == [[7, 7], [2, 10], [2, 10]]
    with pytest.raises(InputError, match="name one of 'mine, order=fifo'; 'mine, order=lifo'"):
        load_experiments([tmp_path], baseline="mine")


def test_quantities_are_ordered_by_their_amounts(tmp_path, run):
    for bandwidth in ("1Gbit", "5Mbit", "100Mbit"):
        run(network="fluid", bandwidth=bandwidth)
    assert load_experiments([tmp_path])[0][0].axis.levels == ["5Mbit", "100Mbit", "1Gbit"]
