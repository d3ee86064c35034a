"""A model draws what it was fitted to."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from trace_files import container, office_log, read_lines, swf_job, task, write

from hire.common.errors import InputError
from hire.sim.traces.log import read_log
from hire.sim.workload.distributions import fit_percentiles, ks_distance, mean_of, whole_at
from hire.sim.workload.fit import fit_model
from hire.sim.workload.generator import WorkloadGenerator

WEEK = 604_800_000


def gaps(groups):
    return groups["arrival"].sort().diff().drop_nulls()


def correlation(groups):
    return groups.select(pl.corr("tasks", "duration", method="spearman")).item()


def test_the_distance_of_two_samples():
    assert ks_distance(np.array([1, 2, 2, 9]), np.array([2, 3])) == 0.25
    assert ks_distance(np.array([1]), np.array([2])) == 1


def test_percentiles_keep_common_values_and_the_mean_of_a_heavy_tail():
    random = np.random.default_rng(0)
    cores = random.choice([1, 2, 32, 128], 20_000, p=[0.5, 0.27, 0.2, 0.03])
    again = whole_at(fit_percentiles(cores), random.random(20_000))
    assert np.isin(again, [1, 2, 32, 128]).mean() > 0.995
    assert ks_distance(again, cores) < 0.02
    times = random.lognormal(4, 2, 20_000).astype(int)
    assert mean_of(fit_percentiles(times)) == pytest.approx(times.mean(), rel=0.03)


def test_a_log_is_drawn_again_with_its_sizes_gaps_and_working_hours(tmp_path):
    log = read_log([office_log(tmp_path / "log")])
    real, drawn = log.groups, pl.concat(WorkloadGenerator(fit_model(log, "")).window(0, 6 * WEEK))
    assert len(drawn) == pytest.approx(len(real), rel=0.05)
    for values in (lambda groups: groups["tasks"], lambda groups: groups["duration"], gaps):
        assert ks_distance(values(drawn).to_numpy(), values(real).to_numpy()) < 0.05
    assert correlation(drawn) == pytest.approx(correlation(real), abs=0.05)
    hour = drawn["arrival"] % WEEK // 3_600_000
    assert ((hour % 24).is_between(9, 17) & (hour < 5 * 24)).mean() > 0.98
    assert ((drawn["application"] == 2) == (drawn["tasks"] == 32)).mean() > 0.99


def test_missing_weeks_do_not_lower_the_rate(tmp_path):
    log = read_log([office_log(tmp_path / "log")])
    some = replace(log, groups=log.groups.filter((pl.col("arrival") // WEEK).is_in([0, 3, 5])))
    assert sum(map(sum, fit_model(some, "").arrivals.jobs_per_hour)) == pytest.approx(300, rel=0.02)


def test_alibaba_jobs_keep_their_links_and_delays_and_containers_become_residents(tmp_path):
    lines = [
        task(name, f"j{i}", i + delay, 99) for i in range(1, 31) for name, delay in (("M1", 0), ("R2_1", 7))
    ]
    containers = [container(f"c{i}", 0, app=f"app{i % 2}") for i in range(6)]
    model = fit_model(read_log([write(tmp_path / "b", lines), write(tmp_path / "c", containers)]), "")
    first, second = pl.concat(WorkloadGenerator(model).first_jobs(0, 1)).rows(named=True)
    assert (second["arrival"] - first["arrival"], second["parents"], second["cpu"]) == (7000, ["1"], 500)
    assert model.jobs.paper_keeps_link == 0
    assert WorkloadGenerator(model).residents(0).select("tasks", "cpu").rows() == [(3, 4000)] * 2


@pytest.mark.parametrize(
    "times", [[5] * 10, [*range(9), 10**9], [3599] * 5 + [3600] * 5, range(0, 20_000, 2000)]
)
def test_any_ten_jobs_give_a_model_that_can_be_drawn(tmp_path, times):
    log = read_lines(tmp_path, [swf_job(i, time) for i, time in enumerate(times)])
    assert pl.concat(WorkloadGenerator(fit_model(log, "")).first_jobs(0, 20))["tasks"].to_list() == [4] * 20
    with pytest.raises(InputError, match="at least 10 jobs"):
        fit_model(replace(log, groups=log.groups.head(9)), "")


def test_a_model_of_a_real_log_foretells_its_other_weeks(shared):
    log = read_log([shared / "data/swf/KTH-SP2-1996-2.1-cln.swf.gz"])
    even = pl.col("arrival") // WEEK % 2 == 0
    known, unseen = log.groups.filter(even), log.groups.filter(~even)
    drawn = pl.concat(WorkloadGenerator(fit_model(replace(log, groups=known), "")).first_jobs(0, len(unseen)))
    for values in (lambda groups: groups["tasks"], lambda groups: groups["duration"], gaps):
        halves, model = (
            ks_distance(values(side).to_numpy(), values(unseen).to_numpy()) for side in (known, drawn)
        )
        assert model <= halves + 0.05
    assert correlation(drawn) == pytest.approx(correlation(unseen), abs=0.1)
