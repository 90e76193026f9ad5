"""Draw a training run's loss as an SVG picture that stands alone, for the Prefect UI."""

from collections.abc import Sequence

from goldline.report import charts
from goldline.schemas.run import StepMetrics


def draw_loss_curve(metrics: Sequence[StepMetrics]) -> str:
    """Draw the same curve as the HTML report does: a line for training, and a dot for each validation."""
    curve, width, height = charts.compute_loss_curve(metrics), charts.WIDTH, charts.HEIGHT
    # A policy's loss stays near zero however well it does, so its curve shows wrong answers instead.
    quantity = "share of wrong answers" if "reward" in metrics[0].objective else "loss"
    dots = "".join(f'<circle cx="{dot.x}" cy="{dot.y}" r="3" fill="#d97706"/>' for dot in curve.validation_dots)
    return f"""<svg xmlns="http://www.w3.org/2000/svg" viewBox="-44 -28 {width + 60} {height + 56}"
        width="{2 * (width + 60)}" height="{2 * (height + 56)}" font-family="sans-serif" font-size="10">
      <rect x="-44" y="-28" width="100%" height="100%" fill="white"/>
      <text x="0" y="-12" fill="#2563eb">training {quantity}</text>
      <text x="{width}" y="-12" fill="#d97706" text-anchor="end">{"validation" if dots else ""}</text>
      <path d="M0 0V{height}H{width}" fill="none" stroke="gray"/>
      <text x="-6" y="4" text-anchor="end">{curve.max_loss:.3g}</text>
      <text x="-6" y="{height}" text-anchor="end">0</text>
      <text x="{width}" y="{height + 16}" text-anchor="end">step {curve.last_step:,}</text>
      <polyline points="{curve.train_points}" fill="none" stroke="#2563eb" stroke-width="1.5"/>
      {dots}
    </svg>"""
