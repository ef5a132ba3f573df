"""The classifiers' part of the report."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fishbench.reporting.classifier_summary import FIGURES, with_interval
from fishbench.reporting.figures import panels, read_history, with_legend
from fishbench.reporting.tables import Table
from fishbench.runs.folder import Record, RunFolder
from fishbench.runs.ranking import Setup


def classifier_table(setups: Sequence[Setup]) -> Table:
    variants = [key for key in setups[0].rows[0] if key.startswith("accuracy_")]
    lines = [["Trained on", *(f"{each['data']}, {each['imgsz']} px" for each in setups)]]
    lines += [[title, *(with_interval(each.rows[0], key) for each in setups)] for key, title in FIGURES.items()]
    lines += [
        [f"Right on {key.removeprefix('accuracy_')}", *(with_interval(each.rows[0], key) for each in setups)]
        for key in variants
    ]
    return [[f"Positive: {setups[0]['positive']}", *(each["model"] for each in setups)], *lines]


def classifier_figures(runs: Sequence[tuple[RunFolder, Record]]) -> dict[str, Figure]:
    titles = [f"{record['settings']['model']}, {record['settings']['imgsz']} px" for _, record in runs]
    matrices, matrix_axes = panels(titles, "Answer", "Truth", share=False)
    roc, [roc_axes] = panels([""], "1 - specificity", "Sensitivity")
    losses, loss_axes = panels(titles, "Epoch", "Training loss, a line per fold", share=False)
    for (folder, record), title, grid, loss in zip(runs, titles, matrix_axes, loss_axes, strict=True):
        counts, classes = np.array(record["confusion"]), record["data"]["classes"]
        shares = counts / counts.sum(1, keepdims=True)
        grid.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        grid.set(xticks=range(len(classes)), xticklabels=classes, yticks=range(len(classes)), yticklabels=classes)
        grid.grid(False)
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            grid.text(column, row, str(count), ha="center", va="center", color=colour)
        roc_axes.plot(*record["roc"], label=title)
        history = read_history(folder)
        for fold in dict.fromkeys(row["fold"] for row in history):
            points = [(int(row["epoch"]), float(row["loss"])) for row in history if row["fold"] == fold]
            loss.plot(*zip(*points, strict=True), marker=".", linewidth=1)
        loss.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return {"Confusion": matrices, "ROC": with_legend(roc, [roc_axes]), "Loss": losses}
