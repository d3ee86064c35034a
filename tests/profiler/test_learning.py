import numpy as np
import pytest

from hire.common.errors import InputError
from hire.profiler import injection, learning, pressure, stressors
from hire.profiler.history import read_history
from hire.profiler.learning import Samples, learn
from hire.profiler.running import Command, Metric
from hire.scheduler.profiles.profile import SHARED, Pressure, Profile


def separate(pressures):
    return 1 + 2 * np.maximum(pressures[:, 0] - 0.5, 0) + 0.5 * pressures[:, 3] ** 2


def joint(pressures):
    """Only both at once hurt."""
    return 1 + 3 * np.maximum(pressures[:, 1] + pressures[:, 2] - 1, 0)


@pytest.mark.parametrize(("truth", "model"), [(separate, "curve"), (joint, "learned")])
def test_cross_validation_picks_the_model_that_fits(truth, model, monkeypatch):
    monkeypatch.setattr(learning, "MOST_KEPT", 50)
    draw = np.random.default_rng(0)
    pressures, unseen = draw.uniform(0, 1, (2, 120, len(SHARED)))
    noisy = truth(pressures) * draw.normal(1, 0.005, 120)
    learned = learn(Samples(pressures, noisy, np.arange(120) % 2, Pressure()))
    errors = dict(learned.errors)
    assert (min(errors, key=errors.get), getattr(learned, model) is not None) == (model, True)
    profile = Profile(name="made-up", interference=learned)
    assert np.mean(abs(profile.slowdown(unseen) / truth(unseen) - 1)) < 0.06
    kept, _ = profile.observations
    assert len(kept) <= 50
    assert kept.max(axis=0) == pytest.approx(pressures.max(axis=0), abs=0.001)


CPU = np.linspace(0, 0.9, 29)


def history(tmp_path, header, row, metric=None, **options):
    rows = [row.format(cpu=cpu, pct=100 * cpu, ms=8 * (1 + cpu), qps=900 / (1 + cpu)) for cpu in CPU]
    (tmp_path / "h.csv").write_text("\n".join([header, *rows]).replace("·", ","), **options)
    return read_history(tmp_path / "h.csv", metric)


@pytest.mark.parametrize(
    ("header", "row", "options"),
    [
        ("time,cpu,latency_ms", "12:00,{cpu},{ms}\nTotal,14,99\n# a, b, c, d", {}),
        (
            "Export of Monday\n\nCPU (%);Throughput;",
            "{pct};{qps};\n;;",
            {"encoding": "utf-8-sig", "newline": "\r\n"},
        ),
        ("cpu_util\tLLC\tQPS", "{pct}\t0\t{qps}\n0.5\tNaN\t3", {}),
        ("cpu, p50 latency, p99 latency", '"{pct}%", 1, {ms}', {"metric": Metric("P99_latency", False)}),
    ],
)
def test_a_history_as_it_is_really_saved_gives_the_same_slowdowns(tmp_path, header, row, options):
    samples = history(tmp_path, header, row, **options).samples
    assert samples.pressures[:, 0] == pytest.approx(CPU)
    assert samples.slowdowns == pytest.approx(1 + CPU, rel=0.04)


def test_own_columns_give_what_it_exerts(tmp_path):
    read = history(tmp_path, "cpu;own cpu;own_disk;slowdown", "{pct:.0f}·5%;0·25;0·1;1·5")
    assert (read.samples.exerts, set(read.samples.slowdowns)) == (Pressure(cpu=1, disk=0.4), {1.5})


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("", "{cpu},{ms}", "no header names a pressure"),
        ("cpu,p50 latency,p99 latency", "{cpu},1,2", "name it with --latency"),
        ("cpu,disk,latency", "{pct},0.5,1", r"h.csv:3: cpu .* call it 'cpu %'"),
        ("cpu,disk,latency", "{pct},450,1", "share of the whole machine, not 450"),
        ("cpu,latency", "{cpu},3 ms", "h.csv:2: latency should be a plain number"),
        ("cpu,latency", "0,5,3", "more than the header's 2 columns"),
        ("cpu,latency", "0.5,{ms}", "never changes"),
        ("cpu,latency", "{cpu},", "'latency' is empty"),
        ("cpu,latency", "{cpu},0", "0 complete rows"),
        ("cpu,latency\n14,1", "{cpu},1", "h.csv:2: cpu should be a share"),
    ],
)
def test_a_doubtful_history_is_refused(tmp_path, header, row, message):
    with pytest.raises(InputError, match=message):
        history(tmp_path, header, row)


@pytest.mark.stress
def test_injection_runs_each_stressor_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module, name, value in (
        (stressors, "SETTLE_S", 0.02),
        (stressors, "cache_bytes", lambda: 2**20),
        (pressure, "PAIRS", 1),
        (injection, "LEVELS", (0.25,)),
        (injection, "MIXES", 0),
        (pressure, "SLICE_S", 0.001),
    ):
        monkeypatch.setattr(module, name, value)
    # Its latency is 2 while any stressor has our folder on its command line, and else 1.
    seen = "grep -qsa '[t]emp-path.*" + tmp_path.name + "' /proc/[0-9]*/cmdline"
    program = Command(("sh", "-c", f"{seen} && echo took 2 || echo took 1"), Metric("took", False))
    with pressure.calibrate() as calibration:
        samples = injection.inject(program, calibration, repeats=1)
    assert samples.slowdowns.tolist() == [2] * len(calibration.workers)
    assert samples.pressures.any(axis=0).tolist() == [name not in calibration.missing for name in SHARED]
    assert list(tmp_path.iterdir()) == []
