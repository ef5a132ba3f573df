"""Images that are labelled by their folder, and the scenes that they are versions of."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
from PIL import Image

from fishbench_datasets.errors import DataError
from fishbench_datasets.locating import Location
from fishbench_datasets.naming import split_of_word, stem_of
from fishbench_datasets.reading import read_unlabelled
from fishbench_datasets.similarity import equal_pairs, linked_groups, near_pairs
from fishbench_datasets.types import Problem, Sample, class_name

_RAW = re.compile(r"(raw|input|u45)([-_ ]?(\d+|images?))?|challenging-60")
_ENHANCED = re.compile(r"(enhanced|reference|gt)([-_ ]?(\d+|images?|results?))?")
_SNOW = re.compile(r"msrb\d")
_VERSION_WORDS = {"raw", "input", "in", "src", "original", "orig", "enhanced", "reference", "ref", "gt"}
_PAIRED_SHARE = 0.9
_GIVEAWAY_MARGIN = 0.15  # of balanced accuracy, above chance


@dataclass(frozen=True)
class Example:
    sample: Sample
    label: int
    variant: str  # the folder within its class, such as an enhancement algorithm; else the class's name
    scene: str
    given_test: bool = False


@dataclass(frozen=True)
class ClassSet:
    name: str
    classes: tuple[str, ...]
    examples: Sequence[Example]  # in order of content
    problems: Sequence[Problem]


def read_classes(location: Location) -> ClassSet:
    dataset = read_unlabelled(location.path)
    samples = sorted(dataset.samples, key=lambda sample: (sample.digest, sample.name))
    folders = [[part for part in _folders(sample) if not split_of_word(part)] for sample in samples]
    shared = sum(1 for _ in takewhile(lambda level: len(set(level)) == 1, zip(*filter(None, folders), strict=False)))
    folders = [each[shared:] for each in folders]
    placed = [(sample, each) for sample, each in zip(samples, folders, strict=True) if each]
    raw_stems = {_stem(sample) for sample, each in placed if _RAW.fullmatch(class_name(each[0]))}
    names = _class_names([(class_name(each[0]), _scene_name(sample, raw_stems)) for sample, each in placed], raw_stems)
    classes = sorted(set(names.values()), key=lambda name: (name not in ("raw", "original"), name))
    if len(classes) < 2:
        raise DataError(f"{location.path}: needs a folder of images for each class, such as raw/ and enhanced/.")

    problems = [*dataset.problems]
    problems += [
        Problem(s.path, "in no class's folder, left out") for s, f in zip(samples, folders, strict=True) if not f
    ]
    holders = defaultdict(set)
    for sample, each in placed:
        holders[sample.digest].add(names[class_name(each[0])])
    problems += [
        Problem(s.path, "the same file is in two classes, left out") for s, _ in placed if len(holders[s.digest]) > 1
    ]
    kept = list({sample.digest: (sample, each) for sample, each in placed if len(holders[sample.digest]) == 1}.values())
    examples = []
    for (sample, each), scene in zip(kept, _scenes([sample for sample, _ in kept], raw_stems), strict=True):
        name = names[class_name(each[0])]
        is_algorithm = name != class_name(each[0]) and not any(
            p.fullmatch(class_name(each[0])) for p in (_RAW, _ENHANCED)
        )
        variant = each[0] if is_algorithm else each[1] if name == "enhanced" and each[1:] else name
        examples.append(
            Example(sample, classes.index(name), variant, scene, "test" in map(split_of_word, _folders(sample)))
        )
    if missing := set(range(len(classes))) - {example.label for example in examples}:
        raise DataError(f"{location.path}: every {classes[min(missing)]} image is also in another class's folder.")
    algorithms = [folder for folder, name in names.items() if name == "enhanced" and not _ENHANCED.fullmatch(folder)]
    causes = [f"{', '.join(sorted(algorithms))} are read as enhancers of raw/. For a class each, rename raw/."] * bool(
        algorithms
    )
    with_raw = {each.scene for each in examples if each.label == 0}
    if classes == ["raw", "enhanced"] and (alone := sum(each.scene not in with_raw for each in examples)):
        causes.append(f"{alone} enhanced images match no raw one. If they are versions, name them alike, or they leak.")
    problems += [Problem(str(location.path), cause) for cause in causes]
    return ClassSet(location.name, tuple(classes), examples, problems)


def giveaways(found: ClassSet) -> dict[str, float]:
    """Image size or file type, where it alone tells the class: its balanced accuracy on other scenes' images."""

    def file_type(sample: Sample) -> str | None:
        with Image.open(sample.path) as image:
            return image.format

    clues: dict[str, Callable[[Sample], Hashable]] = {
        "image size": lambda sample: (sample.width, sample.height),
        "file type": file_type,
    }
    scores = {
        name: _accuracy_from(found, [clue(each.sample) for each in found.examples]) for name, clue in clues.items()
    }
    return {name: score for name, score in scores.items() if score > 1 / len(found.classes) + _GIVEAWAY_MARGIN}


def _accuracy_from(found: ClassSet, clues: Sequence[Hashable]) -> float:
    sizes = np.bincount([each.label for each in found.examples])
    pairs = list(zip(clues, found.examples, strict=True))
    seen = Counter((clue, each.label) for clue, each in pairs)
    own = Counter((clue, each.label, each.scene) for clue, each in pairs)
    right = np.zeros(len(sizes))
    for clue, each in pairs:
        votes = np.array([seen[clue, label] - own[clue, label, each.scene] for label in range(len(sizes))]) / sizes
        best = np.isclose(votes, votes.max())
        right[each.label] += best[each.label] / best.sum()
    return float((right / sizes).mean())


def _folders(sample: Sample) -> list[str]:
    return sample.name.split("/")[: -2 if sample.block else -1]  # a video's frames are named as if it were a folder


def _stem(sample: Sample) -> str:
    """Less the words that only say which version it is, such as raw in 12_raw.jpg."""
    stem, folders = stem_of(sample.name).casefold(), {class_name(folder) for folder in _folders(sample)}
    words = [word for word in re.split(r"[-_ .]+", stem) if word.isdecimal() or word not in folders | _VERSION_WORDS]
    return "_".join(filter(None, words)) or stem


def _scene_name(sample: Sample, raw_stems: Collection[str]) -> str:
    """12_clahe.png and clahe_12.png are versions of the raw image 12.jpg."""
    stem = _stem(sample)
    cuts = [match.start() for match in re.finditer("_", stem)]
    parts = [stem, *(stem[:cut] for cut in reversed(cuts)), *(stem[cut + 1 :] for cut in cuts)]
    return next((part for part in parts if part in raw_stems), stem)


def _class_names(images: Sequence[tuple[str, str]], raw_stems: Collection[str]) -> dict[str, str]:
    """The class of each top folder, from each image's folder and scene name."""
    names = {folder: folder for folder, _ in images}
    names |= {folder: "degraded" for folder in names if _SNOW.fullmatch(folder)}
    if raw_stems:
        names |= {folder: "raw" for folder in names if _RAW.fullmatch(folder)}
        names |= {folder: "enhanced" for folder in names if _ENHANCED.fullmatch(folder)}
        others = [scene in raw_stems for folder, scene in images if names[folder] != "raw"]
        # Beside raw/, several folders of the same scenes are one per enhancement algorithm.
        if len(set(names.values())) > 2 and "enhanced" not in names.values() and np.mean(others) >= _PAIRED_SHARE:
            names = {folder: "raw" if name == "raw" else "enhanced" for folder, name in names.items()}
    return names


def _scenes(samples: Sequence[Sample], raw_stems: Collection[str]) -> list[str]:
    """Images of one name, of one video, or that look the same, are one scene. Its id is its lowest hash."""
    named = equal_pairs(sample.block or _scene_name(sample, raw_stems) for sample in samples)
    scenes = [""] * len(samples)
    for rows in linked_groups(len(samples), named, near_pairs([sample.look for sample in samples])):
        for row in rows:
            scenes[row] = samples[rows[0]].digest[:16]
    return scenes
