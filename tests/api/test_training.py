"""`hire demo training`, and the example that it runs."""

import runpy

import numpy as np
import pytest
from live import EXAMPLES, hire_json
from typer.testing import CliRunner

import hire
from hire.cli.main import app
from hire.demo.training import Step, deviation


def test_containers_learn_as_exact_sums_do_in_a_switch_and_in_a_ring(tmp_path):
    flags = "--switch builtin --net local --topology leaf-spine:1,1,2 --bandwidth 50Mbit --steps 8"
    report = hire_json("demo", "training", *flags.split(), cwd=tmp_path)
    assert [(check["service"], check["ok"]) for check in report["checks"]] == [
        ("sharp", True),
        ("server", True),
        (None, True),
    ]
    results = report["training"]
    exact = results["exact"]["loss"]
    assert len(exact) == 9 and exact[-1] < 0.7 * exact[0]
    for flavor in ("sharp", "ring"):
        assert results[flavor]["loss"] == pytest.approx(exact, 1e-4)
    assert results["speedup"] == pytest.approx(
        results["ring"]["seconds"][8] / results["sharp"]["seconds"][8], 0.01
    )
    assert (tmp_path / "results/training.png").read_bytes().startswith(b"\x89PNG")


def test_the_examples_gradient_is_that_of_its_loss():
    example = runpy.run_path(str(EXAMPLES / "training/train.py"))
    random = np.random.default_rng(0)
    images, labels = example["digits"](random, 20)
    weights, direction = random.normal(0, 0.07, (2, sum(map(np.prod, example["SHAPES"]))))
    above, below = (
        -example["forward"](weights + shift * direction, images)[1][range(20), labels].mean()
        for shift in (1e-5, -1e-5)
    )
    assert example["gradient"](weights, images, labels) @ direction == pytest.approx((above - below) / 2e-5)


def test_a_curve_deviates_by_its_worst_step():
    curve, exact = ([Step(0, loss, 0, 0) for loss in losses] for losses in ([2.1, 0.09, 1], [2, 0.1, 1]))
    assert deviation(curve, exact) == pytest.approx(0.1)


@pytest.mark.parametrize("flag", ["--steps=3", "--chart=loss.png"])
def test_other_scenarios_refuse_its_flags(flag):
    with pytest.raises(hire.InputError, match="only for the scenario training"):
        CliRunner().invoke(app, ["demo", "faults", flag], catch_exceptions=False)
