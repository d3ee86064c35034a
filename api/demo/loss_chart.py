"""The chart of `hire demo training`."""

from pathlib import Path

from hire.bench.chart import INC_COLOUR, SERVER_COLOUR, chart
from hire.common.types import Json

_FLAVORS = {"ring": ("Ring of the workers", SERVER_COLOUR), "sharp": ("Summed in a switch", INC_COLOUR)}


def draw_losses(results: Json, verdict: str, conditions: str, path: Path) -> None:
    """`results` are those that the demo prints as JSON."""
    with chart(path, verdict, conditions, 2.6) as figure:
        by_time, by_step = figure.subplots(1, 2, sharey=True, width_ratios=[2, 1])
        for (flavor, (label, colour)), width in zip(_FLAVORS.items(), (4, 2), strict=True):
            seconds, loss = results[flavor]["seconds"], results[flavor]["loss"]
            by_time.plot(seconds, loss, "-o", color=colour, label=label, linewidth=1.8, markevery=[-1])
            # The labels stand at different heights, in case the two finish together.
            is_above = loss[-1] < 0.35 * max(loss)  # or else there is more room below the curve
            height = (max(loss) if is_above else loss[-1]) * (0.55 if flavor == "sharp" else 0.4)
            by_time.vlines(seconds[-1], loss[-1], height, colour, ":")
            done, side = f"done in {seconds[-1]:.1f} s", "bottom" if is_above else "top"
            by_time.text(seconds[-1], height, done, color=colour, weight="bold", ha="center", va=side)
            by_step.plot(loss, color=colour, linewidth=width)
        by_step.plot(results["exact"]["loss"], ":", color="black", label="Exact sums")
        by_time.margins(x=0.13)
        by_time.set(xlabel="Seconds", ylabel="Loss on unseen digits", xlim=(0, None), ylim=(0, None))
        by_step.set(xlabel="Steps", xlim=(0, None))
        by_time.legend(reverse=True)
        by_step.legend()
