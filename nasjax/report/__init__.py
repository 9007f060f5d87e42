"""Plots of a search, and the page that holds them."""

from nasjax.report.drawing import draw_cell
from nasjax.report.page import write_report
from nasjax.report.plots import plot_best, plot_costs, plot_density, plot_forecasts, plot_regret
from nasjax.storage.result import load_result

__all__ = [
    "draw_cell",
    "load_result",
    "plot_best",
    "plot_costs",
    "plot_density",
    "plot_forecasts",
    "plot_regret",
    "write_report",
]
