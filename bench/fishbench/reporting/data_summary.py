"""The findings of `bench data check`, for a person."""

from collections.abc import Mapping
from typing import Any

from fishbench.reporting.summary import aligned
from fishbench_datasets.types import Problem

_CLASSES_SHOWN = 10


def data_summary(report: Mapping[str, Any]) -> str:
    lines = _fish_free(report) if "parts" in report else _labelled(report)
    problems = sorted((Problem(**problem) for problem in report["problems"]), key=lambda problem: not problem.fatal)
    lines += ["", *(f"{'Error' if problem.fatal else 'Note'}: {problem}" for problem in problems)] if problems else []
    lines += ["", f"{len(problems)} problem(s)." if problems else "No problem in the files."]
    if not report["usable"]:
        lines.append("A run will refuse this data until the errors are mended.")
    if report.get("cannot_train"):
        lines.append(f"It cannot be trained on as it is: {report['cannot_train']}")
    if report["contact_sheet"]:
        lines.append(f"Contact sheet: {report['contact_sheet']}")
    return "\n".join(lines)


def _fish_free(report: Mapping[str, Any]) -> list[str]:
    parts = ", ".join(f"{count} {name}" for name, count in report["parts"].items())
    lines = [
        f"{report['name']}: {report['images']} distinct images and no boxes.",
        f"As an OOD source: {parts}. Left out as fish: {report['fish_left_out']}.",
    ]
    if found := report["as_classes"]:
        shown = list(found["classes"].items())[:_CLASSES_SHOWN]
        classes = ", ".join(f"{count} {name}" for name, count in shown) + ", ..." * (len(found["classes"]) > len(shown))
        lines.append(f"For a classifier: {found['scenes']} scenes; {classes}.")
        lines += [f"Algorithms: {', '.join(found['variants'])}."] * bool(found["variants"])
        lines += [
            f"Leak: {clue} alone tells the class, with a balanced accuracy of {accuracy:.0%}. Save all classes alike."
            for clue, accuracy in found["giveaways"].items()
        ]
    return lines


def _labelled(report: Mapping[str, Any]) -> list[str]:
    table = [["Split", "Images", "Empty", "Boxes", "By class"]]
    for name, counts in report["splits"].items():
        by_class = ", ".join(f"{label} {count}" for label, count in counts["classes"].items())
        table.append([name, *(str(counts[key]) for key in ("images", "empty", "boxes")), by_class])
    lines = [
        "{name}: {format} format, {images} images, {boxes} boxes. Splits: {split_method}.".format(**report),
        "",
        aligned(table),
        "",
        "Box sides in pixels: " + ", ".join(f"{name} {side:g}" for name, side in report["box_sides_px"].items()),
        f"Augmented copies of another image: {report['augmented_copies']}",
        f"Copies of a validation or test image, left out: {len(report['leaks'])}",
        *(f"  {leak['left_out']} copies {leak['copy_of']}" for leak in report["leaks"]),
        f"Test images with a near-duplicate in training: {report['near_duplicate_share']:.1%}",
        f"Test frames with a neighbour in training, in clips that look like video: {report['neighbour_share']:.1%}",
    ]
    if report["gap_frames"]:
        lines.append(f"Training frames dropped as gaps around the held-out blocks: {report['gap_frames']}")
    if report["neighbour_share"] and report["split_method"].startswith("given"):
        lines.append("Leak: the given splits scatter one video's frames, which flatters test scores. Use --resplit.")
    return lines
