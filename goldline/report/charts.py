"""Compute the coordinates of the report's SVG charts. In SVG, y grows downwards."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from goldline.schemas.cleaning_summary import Distribution
from goldline.schemas.run import StepMetrics

WIDTH, HEIGHT = 480, 140
_MAX_BARS = 40
_MAX_CURVE_POINTS = 400


@dataclass(frozen=True)
class Bar:
    """One bar of a histogram."""

    x: float
    width: float
    height: float
    tooltip: str
    is_highlighted: bool = False


@dataclass(frozen=True)
class Histogram:
    """The distribution of row lengths, in tokens."""

    bars: list[Bar]
    shortest: int
    median: int
    longest: int


def compute_histogram(lengths: NDArray[np.int64]) -> Histogram:
    """Bin the lengths of one or more rows. A bar is at least one pixel high, so that rare lengths can be seen."""
    shortest, longest = int(lengths.min()), int(lengths.max())
    bin_size = (longest - shortest) // _MAX_BARS + 1
    counts = np.bincount((lengths - shortest) // bin_size)
    bar_width = WIDTH / len(counts)
    bars = []
    for index, count in enumerate(counts):
        if count:
            start = shortest + index * bin_size
            tooltip = f"{start:,} to {start + bin_size - 1:,} tokens: {count:,} rows"
            bars.append(Bar(index * bar_width, bar_width, max(1.0, HEIGHT * count / counts.max()), tooltip))
    return Histogram(bars, shortest, int(np.median(lengths)), longest)


@dataclass(frozen=True)
class MeasureHistogram:
    """The distribution of a rule's measure, with the labels of its axis. Bars that break the rule are highlighted."""

    bars: list[Bar]
    lowest: str
    threshold: str
    highest: str


def compute_measure_histogram(distribution: Distribution) -> MeasureHistogram:
    """Lay out the bins of a distribution, whose threshold is in the middle."""
    counts, middle = distribution.counts, len(distribution.counts) // 2
    values = (distribution.threshold + (index - middle) * distribution.bin_width for index in range(len(counts) + 1))
    edges = [f"{round(value, 10):,g}" if value > -1e-9 else "" for value in values]
    bar_width = WIDTH / len(counts)
    bars = []
    for index, count in enumerate(counts):
        if count:
            start, stop = edges[index] or "0", edges[index + 1]
            values_in_bin = {0: f"up to {stop}", len(counts) - 1: f"from {start}"}.get(index, f"{start} to {stop}")
            breaks_rule = (index < middle) == distribution.is_minimum
            height = max(2.0, HEIGHT * count / max(counts))
            bars.append(Bar(index * bar_width, bar_width, height, f"{values_in_bin}: {count:,} rows", breaks_rule))
    return MeasureHistogram(bars, edges[0], edges[middle], edges[-1])


@dataclass(frozen=True)
class Dot:
    """One validation result on a loss curve."""

    x: float
    y: float
    tooltip: str


@dataclass(frozen=True)
class LossCurve:
    """A run's training loss as a line, and its validation loss as dots."""

    train_points: str
    """The `points` attribute of an SVG polyline."""
    validation_dots: list[Dot]
    max_loss: float
    last_step: int
    steps_per_point: int
    """How many steps are averaged into each point of the line."""


def compute_loss_curve(metrics: Sequence[StepMetrics]) -> LossCurve:
    """Plot the metrics of one or more steps. In a long run, neighbouring steps are averaged."""
    steps_per_point = math.ceil(len(metrics) / _MAX_CURVE_POINTS)
    windows = [metrics[start : start + steps_per_point] for start in range(0, len(metrics), steps_per_point)]
    train = [(window[-1].step, sum(map(_plotted_loss, window)) / len(window)) for window in windows]
    validation = [(entry.step, entry.validation_loss) for entry in metrics if entry.validation_loss is not None]
    max_loss = max(loss for _, loss in (*train, *validation)) or 1.0
    last_step = metrics[-1].step

    def to_point(step: int, loss: float) -> tuple[float, float]:
        return round(WIDTH * step / last_step, 1), round(HEIGHT * (1 - loss / max_loss), 1)

    train_points = " ".join("{},{}".format(*to_point(step, loss)) for step, loss in train)
    dots = [Dot(*to_point(step, loss), f"step {step:,}: validation loss {loss:.3f}") for step, loss in validation]
    return LossCurve(train_points, dots, max_loss, last_step, steps_per_point)


def _plotted_loss(metrics: StepMetrics) -> float:
    """Return the loss, or 1 - reward in reinforcement learning, whose loss stays near zero however well it goes."""
    return 1 - metrics.objective["reward"] if "reward" in metrics.objective else metrics.loss
