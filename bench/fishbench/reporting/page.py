"""`bench report`: one page that works offline, and its figures as files for papers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from fishbench.errors import UsageError
from fishbench.reporting import figures, tables
from fishbench.reporting.advice import Tradeoffs, answer, candidates
from fishbench.reporting.classifiers import classifier_figures, classifier_table
from fishbench.reporting.gallery import Picture, data_address, false_positives
from fishbench.reporting.series import Series, series_of
from fishbench.runs.folder import Record, RunFolder, slug
from fishbench.runs.ranking import Setup, classifier_cohorts, cohorts, ood_sources
from fishbench.runs.records import read_records
from fishbench.runs.rescoring import read_tradeoffs
from fishbench.runs.rows import is_classifier, row_of
from fishbench.runs.settings import Place, Settings, checked_number
from fishbench_datasets.places import replacing

DEFAULT_BUDGET = 0.05
_LINES_PER_FIGURE = 18
# No formulas in users' names, and the same bytes for the same runs.
_STYLE: dict[Any, Any] = {"text.parse_math": False, "svg.hashsalt": "fishbench", "svg.fonttype": "none"}

Runs = Mapping[str, tuple[RunFolder, Record]]


@dataclass
class Block:
    heading: str
    note: str
    figures: list[str] = field(default_factory=list)
    table: tables.Table = field(default_factory=list)
    pictures: Sequence[Picture] = ()


@dataclass
class Section:
    title: str
    answer: Sequence[str]
    blocks: list[Block]
    has_checkpoints: bool


@dataclass
class _FigureFiles:
    folder: Path
    written: list[str] = field(default_factory=list)

    def keep(self, figure: Figure, name: str) -> str:
        """Write it as PNG and SVG, and return it as an address that needs no file."""
        figure.draw_without_rendering()
        figure.set_layout_engine("none")  # laid out once, not again for each format
        for kind, options in (("png", {"dpi": 150}), ("svg", {"metadata": {"Date": None}})):
            with replacing(file := self.folder / f"{name}.{kind}") as draft:
                figure.savefig(draft, **options)
            self.written.append(str(file))
        return data_address(file.read_bytes(), "image/svg+xml")


def report(*, max_fpr: float = DEFAULT_BUDGET, results: Place = Settings.results) -> dict[str, Any]:
    """Write `report.html` and `figures/` under `results`. Return their paths, and the answer for each test set."""
    budget, home = checked_number("max_fpr", max_fpr), Path(results).expanduser()
    runs = {record["run"]: (folder, record) for folder, record in read_records(results)}
    done = [record for _, record in runs.values() if record["status"] == "done"]
    if not done:
        raise UsageError(f"{results} holds no finished run. Make one with `bench run`, or give --results.")
    files = _FigureFiles(home / "figures")
    with matplotlib.rc_context(_STYLE):
        detectors = cohorts(row_of(record) for record in done if not is_classifier(record))
        sections = [_detectors(each, number, runs, budget, files) for number, each in enumerate(detectors, 1)]
        classifiers = classifier_cohorts(row_of(record) for record in done if is_classifier(record))
        sections += [_classifiers(each, number, runs, files) for number, each in enumerate(classifiers, 1)]
    sections.sort(key=lambda section: not section.has_checkpoints)  # a user's own runs before a checkout's records
    templates = jinja2.Environment(loader=jinja2.PackageLoader("fishbench.reporting", "."), autoescape=True)
    failed = [record for _, record in runs.values() if record["status"] != "done"]
    with replacing(home / "report.html") as draft:
        page = templates.get_template("page.html").render(sections=sections, failed=failed)
        draft.write_text(page, "utf-8", "backslashreplace")
    answers = {section.title: " ".join(section.answer) for section in sections if section.answer}
    return {"report": str(home / "report.html"), "figures": files.written, "answers": answers}


def _detectors(setups: Sequence[Setup], number: int, runs: Runs, budget: float, files: _FigureFiles) -> Section:
    first, names = setups[0], [row["run"] for setup in setups for row in setup.rows]
    tradeoffs: Tradeoffs = {name: found for name in names if (found := read_tradeoffs(runs[name][0]))}
    ranked, lines = candidates(setups, tradeoffs, budget), series_of(setups)
    folders = {name: runs[name][0] for name in names}

    compared = [line for line in lines if len(line.setups) > 1] or lines
    curved = [line for line in lines if any(row["run"] in tradeoffs for setup in line.setups for row in setup.rows)]
    uncurved = f" {len(names) - len(tradeoffs)} runs have no stored curves and are left out." * (
        len(names) > len(tradeoffs)
    )

    def drawn(name: str, draw: Any, lines: Sequence[Series], *more: Any) -> list[str]:
        pages = [lines[start : start + _LINES_PER_FIGURE] for start in range(0, len(lines), _LINES_PER_FIGURE)]
        stem = f"{number}-{slug(first['data'] or 'audits')}-{name}"
        return [files.keep(draw(page, *more), stem + f"-{at}" * (at > 1)) for at, page in enumerate(pages, 1)]

    shown = ranked[0].best.run if ranked else first["run"]
    at = f"At threshold {first['threshold']:g}."
    blocks = [
        Block(
            "The choices",
            f"By mean validation recall within the budget. The last four columns are for the best seed.{uncurved}",
            table=tables.candidate_table(ranked),
        ),
        Block(
            "False positives against OOD share",
            f"{at} Bars are 95% intervals over seeds, or over images where there is one seed.",
            drawn("fpr", figures.rates_against_share, compared),
        ),
        Block(
            "mAP against OOD share",
            "Bars are 95% intervals over seeds.",
            drawn("map", figures.map_against_share, compared),
        ),
        Block(
            "Recall against false positives",
            "Over all thresholds, a line per run. Higher and further left is better.",
            drawn("recall", figures.recall_against_rate, curved, tradeoffs),
        ),
        Block(
            "Source mixed in against source tested",
            f"{at} A star marks a source whose other images were trained on.",
            table=tables.source_table(lines),
        ),
        Block("Full against bias-only training", at, table=tables.update_table(setups)),
        Block("Loss", "A line per run.", drawn("loss", figures.loss_curves, lines, folders)),
        Block("The most confident false positives", f"Of {shown}.", pictures=false_positives(*runs[shown])),
    ]
    tested = ", ".join(f"{first[f'images_{name}']} {name}" for name in ood_sources(first.rows[0])) or "no OOD source"
    title = f"{number}. {first['data'] or 'No labelled frames'}, tested on {tested} (runs: {len(names)})"
    advice = answer(ranked, tradeoffs, budget)
    if ranked and not folders[shown].checkpoint.exists():
        advice.append("That run has only its record here. Its training command makes the checkpoint again.")
    return Section(title, advice, blocks, any(folder.checkpoint.exists() for folder in folders.values()))


def _classifiers(setups: Sequence[Setup], number: int, runs: Runs, files: _FigureFiles) -> Section:
    first = setups[0]
    stem = f"classifier-{number}-{slug(first['test_data'])}"
    drawn = classifier_figures([runs[setup["run"]] for setup in setups[:_LINES_PER_FIGURE]])
    note = "Brackets hold 95% intervals over scenes, for each setup's first seed."
    blocks = [Block("Scores", note, table=classifier_table(setups))]
    blocks += [
        Block(title, "", [files.keep(figure, f"{stem}-{slug(title).lower()}")]) for title, figure in drawn.items()
    ]
    how = "with the published protocol, which leaks scenes" if first["protocol"] == "paper" else "on unseen scenes"
    without = f", trained without {first['left_out']}" if first["left_out"] else ""
    title = f"Classifiers {number}. Tested on {first['test_data']}, {how}{without}"
    return Section(title, (), blocks, any(runs[setup["run"]][0].checkpoint.exists() for setup in setups))
