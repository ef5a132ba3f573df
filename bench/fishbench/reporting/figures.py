"""The report's figures for detectors."""

import csv
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from fishbench.reporting.advice import Tradeoffs
from fishbench.reporting.series import Series
from fishbench.runs.folder import RunFolder
from fishbench.runs.ranking import ood_sources

_COLUMNS, _PANEL_INCHES = 3, (3.9, 2.9)
_TITLE_COLUMNS = 42
_MARKERS = {"all": "o", "bias": "s", "bias-strict": "D"}
_DASHES = ("-", "--", ":", "-.")


def panels(titles: Sequence[str], x: str, y: str, *, share: bool = True) -> tuple[Figure, list[Any]]:
    columns = min(len(titles), _COLUMNS)
    rows = -(-len(titles) // columns)
    figure = Figure(figsize=(_PANEL_INCHES[0] * max(columns, 1.4), _PANEL_INCHES[1] * rows + 0.4), layout="constrained")
    axes = [figure.add_subplot(rows, columns, place + 1) for place in range(len(titles))]
    for place, (each, title) in enumerate(zip(axes, titles, strict=True)):
        each.set_title(textwrap.fill(title, _TITLE_COLUMNS), fontsize=10)
        each.set(xlabel=x, ylabel="" if place % columns else y)
        each.grid(alpha=0.3)
        if share and place:
            each.sharey(axes[0])
    return figure, axes


def rates_against_share(lines: Sequence[Series]) -> Figure:
    """A panel for each model, and in it a colour for each source tested."""
    sources = ood_sources(lines[0].last.rows[0])
    figure, axes = panels([line.label for line in lines], "OOD share", "Images with a false fish")
    for each, line in zip(axes, lines, strict=True):
        for place, source in enumerate(sources):
            _against_share(each, line, f"fpr_{source}", label=source, color=f"C{place}", marker="o")
        _against_share(each, line, "recall", label="recall of real fish", color="grey", linestyle="--", marker=".")
        each.set_ylim(-0.03, 1.03)
        each.yaxis.set_major_formatter(PercentFormatter(1))
    return with_legend(figure, axes[:1])


def map_against_share(lines: Sequence[Series]) -> Figure:
    titles = {"map50": "mAP50", "map": "mAP", "mask_map": "Mask mAP"}
    shown = [column for column in titles if any(line.last[column] is not None for line in lines)]
    figure, axes = panels([titles[column] for column in shown], "OOD share", "On the test frames", share=False)
    for each, column in zip(axes, shown, strict=True):
        for place, line in enumerate(lines):
            style = {
                "color": f"C{place}",
                "linestyle": _DASHES[place // 10 % 4],
                "marker": _MARKERS[line.last["update"]],
            }
            _against_share(each, line, column, label=line.label, **style)
        each.set_ylim(bottom=0)
    return with_legend(figure, axes[:1])


def loss_curves(lines: Sequence[Series], folders: Mapping[str, RunFolder]) -> Figure:
    figure, axes = panels([line.label for line in lines], "Epoch", "Training loss", share=False)
    for each, run, style in _each_share(axes, lines):
        history = read_history(folders[run])
        each.plot([int(row["epoch"]) for row in history], [float(row["loss"]) for row in history], marker=".", **style)
        each.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return with_legend(figure, axes)


def recall_against_rate(lines: Sequence[Series], tradeoffs: Tradeoffs) -> Figure:
    figure, axes = panels([line.label for line in lines], "OOD test images with a false fish", "Recall")
    for each, run, style in _each_share(axes, lines):
        if run in tradeoffs:
            test = tradeoffs[run]["test"]
            each.plot(test.fooled.shares, test.fish.shares, **style)
    for each in axes:
        each.set_xscale("symlog", linthresh=0.01, linscale=0.5)
        each.set(xlim=(0, 1), ylim=(0, 1))
        each.set_xticks([0, 0.01, 0.1, 1], ["0", "1%", "10%", "100%"])
    return with_legend(figure, axes)


def read_history(folder: RunFolder) -> list[dict[str, str]]:
    if not folder.history.exists():
        return []
    with folder.history.open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def with_legend(figure: Figure, axes: Sequence[Any]) -> Figure:
    entries = {label: handle for each in axes for handle, label in zip(*each.get_legend_handles_labels(), strict=True)}
    columns = max(int(figure.get_figwidth() * 13 / (max(map(len, entries), default=0) + 8)), 1)
    figure.set_figheight(figure.get_figheight() + 0.2 * (len(entries) // columns))
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False, fontsize=9)
    return figure


def _against_share(axes: Any, line: Series, column: str, **style: Any) -> None:
    """Bars are intervals over seeds or, for a single seed's rate, over its images."""
    points = []
    for setup in line.setups:
        if estimate := setup.estimate(column):
            low, high = estimate.low, estimate.high
            if low is None and column.startswith("fpr_"):
                low, high = (setup[column.replace("fpr", edge, 1)] for edge in ("ci_low", "ci_high"))
            points.append([setup["ood"], estimate.mean, low, high])
    if points:
        shares, means, lows, highs = np.array(points, float).T
        axes.errorbar(shares, means, np.abs([means - lows, highs - means]), capsize=2, markersize=4, **style)


def _each_share(axes: Sequence[Any], lines: Sequence[Series]) -> Iterator[tuple[Any, str, dict[str, Any]]]:
    """Every run, with its panel and the colour of its OOD share."""
    highest = max(line.last["ood"] for line in lines) or 1
    for each, line in zip(axes, lines, strict=True):
        for setup in line.setups:
            style = {"label": f"OOD {setup['ood']:g}", "color": colormaps["viridis"](0.85 * setup["ood"] / highest)}
            yield from ((each, row["run"], style | {"linewidth": 1.2}) for row in setup.rows)
