"""Files as people really have them give the same boxes as clean ones, or a message that names the cause."""

import json
import re
import shutil
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import fishbench
from fishbench import DataError
from fishbench_datasets.images import load_rgb, probe
from fishbench_datasets.masks import decode_mask, encode_mask
from fishbench_datasets.naming import stem_of
from fishbench_datasets.reading import read_labelled
from support.datasets import (
    Scene,
    coco_document,
    noise,
    plain_scenes,
    save,
    snapshot,
    true_predictions,
    write_coco,
    write_masks,
    write_voc,
    write_yolo,
)

WRITERS = {"yolo": write_yolo, "coco": write_coco, "voc": write_voc, "masks": write_masks}


def edit(pattern, change):
    def apply(folder):
        files = list(folder.rglob(pattern))
        before = [file.read_text() for file in files]
        for file, text in zip(files, before, strict=True):
            file.write_bytes(change(text).encode())
        assert [file.read_bytes().decode() for file in files] != before

    return apply


def swap(pattern, old, new):
    return edit(pattern, lambda text: re.sub(old, new, text))


def document(change):
    def changed(text):
        content = json.loads(text)
        change(content)
        return json.dumps(content)

    return edit("labels.json", changed)


def each(key, change):
    return document(lambda content: [change(entry) for entry in content[key]])


def both(*changes):
    return lambda folder: [change(folder) for change in changes]


def put(name, content):
    return lambda folder: save(folder / name, content)


def remove(name):
    return lambda folder: (folder / name).unlink()


def move(pattern, target):
    def apply(folder):
        for file in list(folder.glob(pattern)):
            to = folder / target.format(name=file.name, stem=file.stem, parent=file.parent.name)
            to.parent.mkdir(parents=True, exist_ok=True)
            file.rename(to)

    return apply


def image_a(write):
    """Replace the image of scene a, keeping its file name whatever the format."""

    def apply(folder):
        file = next(path for path in folder.rglob("a.png") if "masks" not in path.parts)
        write(Image.open(file).copy(), file)

    return apply


def on_its_side(image, file):
    exif = Image.Exif()
    exif[0x0112] = 6
    image.rotate(90, expand=True).save(file, "JPEG", exif=exif)


def as_rle(annotation, compressed):
    x, y, width, height = annotation.pop("bbox")
    mask = np.zeros((40, 100), np.uint8)
    mask[y : y + height, x : x + width] = 1
    runs = np.diff([0, *np.flatnonzero(np.diff(mask.T.ravel(), prepend=0)), mask.size]).tolist()
    annotation["segmentation"] = encode_mask(mask) if compressed else {"size": [40, 100], "counts": runs}


def as_polygon(annotation):
    x, y, width, height = annotation.pop("bbox")
    annotation["segmentation"] = [[x, y, x + width, y, x + width, y + height, x, y + height]]


def coco_per_split(place):
    def apply(folder):
        shutil.rmtree(folder)
        for split in ("train", "val", "test"):
            part = write_coco(folder / "part", [scene for scene in plain_scenes() if scene.split == split])
            images, labels = (folder / text.format(split=split) for text in place)
            shutil.move(part / "images", images)
            save(labels, (part / "labels.json").read_bytes())
            shutil.rmtree(part)

    return apply


ANY_FORMAT = {
    "clean": both(),
    "exif": image_a(on_its_side),
    "cmyk": image_a(lambda image, file: image.convert("CMYK").save(file, "JPEG")),
    "grey": image_a(lambda image, file: image.convert("L").save(file)),
    "16-bit": image_a(
        lambda image, file: Image.fromarray(np.asarray(image)[..., 0].astype(np.uint16) * 257).save(file)
    ),
    "alpha": image_a(lambda image, file: image.convert("RGBA").save(file)),
    "trailing-bytes": image_a(lambda image, file: (image.save(file, "JPEG"), save(file, file.read_bytes() + b"tail"))),
    "litter": both(
        put(".DS_Store", "x"), put("images/._a.png", "x"), put("__MACOSX/b.png", "x"), put("README.txt", "Hi")
    ),
    "link-loop": lambda folder: (folder / "loop").symlink_to(folder),
}
FORMS = {
    "yolo": {
        "png-named-JPEG": move("images/*/*.png", "images/{parent}/{stem}.JPEG"),
        "crlf": edit("*.txt", lambda text: text.replace("\n", "\r\n")),
        "bom": both(edit("*.txt", lambda text: "\ufeff" + text), edit("data.yaml", lambda text: "\ufeff" + text)),
        "blank-rows": edit("*.txt", lambda text: f"\n{text}  \n\n"),
        "tabs": swap("*.txt", " ", "\t"),
        "commas": swap("*.txt", " ", ","),
        "comma-space": swap("*.txt", " ", ", "),
        "decimal-commas": both(swap("*.txt", r"\.", ","), swap("*.txt", " ", ";")),
        "float-class": swap("*.txt", "(?m)^0 ", "0.0 "),
        "repeated-and-zero-area": edit("a.txt", lambda text: text * 2 + "0 0.5 0.5 0 0.1\n"),
        "box-and-polygon": swap("a.txt", "^.*", "0 0.1 0.125 0.4 0.125 0.4 0.625 0.1 0.625"),
        "missing-label-file": remove("labels/train/b.txt"),
        "no-yaml": remove("data.yaml"),
        "names-as-map": swap("data.yaml", r"names.*", "names:\n  0: Fish "),
        "other-machine": both(
            swap("data.yaml", "images/", "/home/x/tank/images/"), edit("data.yaml", "path: /gone\n{}".format)
        ),
        "windows-paths": swap("data.yaml", "images/", r"D:\\fish\\images\\"),
        "download-key": edit("data.yaml", "download: import os; os.mkdir('ran')\n{}".format),
        "roboflow": both(
            move("images/*/*", "{parent}/images/{name}"),
            move("labels/*/*", "{parent}/labels/{name}"),
            move("val", "valid"),
            put("data.yaml", "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [fish]"),
        ),
        "list-files": both(
            put("train.txt", "./images/train/a.png\r\n/gone/images/train/b.png\r\n"),
            put("lists/val.txt", "data\\images\\val\\c.png"),
            put("test.txt", "images/test/d.png"),
            put("data.yaml", "train: train.txt\nval: lists/val.txt\ntest: test.txt\nnames: [fish]"),
        ),
        "other-folder-names": both(
            move("images/*/*", "{parent}_frames/{name}"), move("labels/*/*", "yolo/{name}"), remove("data.yaml")
        ),
        "split-suffixes": both(
            *(move(f"{kind}/*/*", f"{{parent}}_split/{kind}/{{name}}") for kind in ("images", "labels")),
            remove("data.yaml"),
        ),
        "a-day-never-labelled": both(*(put(f"images/train/day2/{index}.png", noise(index)) for index in range(3))),
        "labelimg": both(move("*/*/*", "{name}"), remove("data.yaml"), put("classes.txt", "fish\n")),
        "cvat": both(
            move("*/*/*", "obj_train_data/{name}"),
            remove("data.yaml"),
            put("obj.names", "fish"),
            put("train.txt", "".join(f"data/obj_train_data/{stem}.png\n" for stem in "abcd")),
        ),
        "label-studio": both(
            move("images/*/*", "images/{name}"),
            move("labels/*/*", "labels/{name}"),
            remove("data.yaml"),
            put("classes.txt", "Fish"),
            put("notes.json", '{"categories": [{"id": 0, "name": "Fish"}]}'),
        ),
        "coco-file-of-one-split": put(
            "annotations/instances_val.json", '{"images": [], "annotations": [], "categories": []}'
        ),
    },
    "coco": {
        "bom": edit("labels.json", lambda text: "\ufeff" + text),
        "string-ids": swap("labels.json", r'id": (\d+)', r'id": "x\1"'),
        "ids-from-zero": edit(
            "labels.json", lambda text: re.sub(r'id": (\d+)', lambda m: f'id": {int(m[1]) - 1}', text)
        ),
        "parent-category": document(
            lambda d: d["categories"].append({"id": 0, "name": "pond", "supercategory": "none"})
        ),
        "polygons-alone": each("annotations", as_polygon),
        "rle-alone": each("annotations", lambda annotation: as_rle(annotation, True)),
        "plain-rle-alone": each("annotations", lambda annotation: as_rle(annotation, False)),
        "empty-segmentation": each("annotations", lambda annotation: annotation.update(segmentation=[])),
        "no-sizes": each("images", lambda image: (image.pop("width"), image.pop("height"))),
        "other-machine": each(
            "images", lambda image: image.update(file_name="C:\\upload\\" + image["file_name"].upper())
        ),
        "two-files-alike": lambda folder: shutil.copy(folder / "labels.json", folder / "all.json"),
        "roboflow": coco_per_split(("{split}", "{split}/_annotations.coco.json")),
        "as-coco-itself": coco_per_split(("{split}2017", "annotations/instances_{split}2017.json")),
    },
    "voc": {
        "floats": swap("*.xml", r"(\d+)</x", r"\1.0</x"),
        "spellings": both(swap("a.xml", "fish", "Fish"), swap("c.xml", "fish", "fish ")),
        "stale-filename": swap("*.xml", r"\w\.png", "old.jpg"),
        "filename-with-no-extension": both(swap("*.xml", r"\.png", ""), move("Annotations/*", "Annotations/x_{name}")),
        "size-zero": swap("*.xml", "<width>100</width><height>40", "<width>0</width><height>0"),
        "difficult": swap("*.xml", "<difficult>0", "<difficult>1"),
        "bom-and-crlf": edit("*.xml", lambda text: "\ufeff" + text.replace("\n", "\r\n")),
        "labelimg": both(move("*/*", "{name}"), remove("b.xml")),
        "mask-pictures": put("SegmentationClass/a.png", noise("mask")),
    },
    "masks": {
        "ones": lambda folder: [Image.open(f).point(bool).save(f) for f in folder.glob("masks/*/*")],
        "spreadsheet": edit(
            "*.csv", lambda text: "\ufeffExport\r\n\r\n" + text.replace(",", ";").replace("\n", "\r\n")
        ),
        "whole-deepfish": both(move("*", "Segmentation/{name}"), put("Localization/images/valid/z.png", noise("z"))),
    },
}


@pytest.mark.parametrize(("format", "form"), [(name, form) for name in FORMS for form in FORMS[name] | ANY_FORMAT])
def test_true_boxes_score_one_and_the_files_stay_as_they_were(format, form, tmp_path):
    folder = WRITERS[format](tmp_path / "ikan lélé 鱼", plain_scenes())
    (FORMS[format] | ANY_FORMAT)[form](folder)
    before = snapshot(folder)
    for _ in ("read", "cached"):
        scores = fishbench.score(folder, true_predictions(plain_scenes(), tmp_path / "found.json"), split="all")
        assert (scores["images"], scores["boxes"], scores["map"]) == (4, 4, pytest.approx(1))
    dataset = read_labelled(folder)
    assert dataset.classes == ("fish",) and snapshot(folder) == before
    if len({sample.split for sample in dataset.samples}) > 1 or format == "masks":
        assert {stem_of(each.name): each.split for each in dataset.samples} == {s.stem: s.split for s in plain_scenes()}


@pytest.mark.parametrize(
    ("format", "change", "message"),
    [
        ("yolo", swap("a.txt", r"\n$", " 0.93\n"), r"a\.txt, line 2: 6 numbers"),
        ("yolo", put("labels/val/c.txt", "0 15 20 30 40"), r"c\.txt, line 1: coordinates must be fractions"),
        ("yolo", put("labels/val/c.txt", "\n3 0.5 0.5 0.1 0.1"), r"c\.txt, line 2: class 3"),
        ("yolo", put("labels/val/c.txt", "0 nan 0.5 0.1 0.1"), r"c\.txt, line 1"),
        ("yolo", put("labels/val/c.txt", "fish 0.5 0.5 0.1 0.1"), r"c\.txt, line 1: .* not a row of numbers"),
        ("yolo", put("labels/val/c.txt", "0 0.5 0.5 0.1 0.1".encode("utf-16")), r"c\.txt: is not UTF-8"),
        ("yolo", put("images/val/c.jpg", noise("c")), r"c\.txt: several images"),
        ("yolo", move("labels/val/c.txt", "labels/test/c.txt"), r"c\.txt: is not in the folder"),
        ("yolo", both(remove("labels/val/c.txt"), put("images/val/c.xml", "<annotation/>")), "one format"),
        ("yolo", put("data.yaml", "names: [fish\ntrain: x: y"), r"data\.yaml, line 2: is not valid YAML"),
        ("yolo", put("data.yaml", "names: !!python/object/apply:os.getcwd []"), "not valid YAML"),
        ("yolo", put("data.yaml", "names: " + "[" * 100_000), "not valid YAML"),
        ("yolo", lambda folder: shutil.rmtree(folder / "labels"), "no image has a label file"),
        ("yolo", both(remove("data.yaml"), put("a/classes.txt", "x\ny"), put("b/classes.txt", "y\nx")), "unlike"),
        (
            "coco",
            both(lambda d: shutil.copy(d / "labels.json", d / "old.json"), swap("old.json", r"\[10,", "[11,")),
            "label images/a.png differently",
        ),
        ("coco", edit("labels.json", lambda text: text[:-20]), r"labels\.json, line 1: is not valid JSON"),
        ("coco", put("labels.json", '{"images": ' + "[" * 100_000), r"labels\.json"),
        ("coco", each("images", lambda image: image.update(id=1)), "same id"),
        ("coco", each("images", lambda image: image.update(width=640)), "as 640x40, but the image is 100x40"),
        (
            "coco",
            each("annotations", lambda box: box.update(category_id=7)),
            "annotation 1 on images/a.png: its category 7",
        ),
        ("coco", each("annotations", lambda box: box.update(image_id=77)), "image 77"),
        ("coco", each("annotations", lambda box: box.pop("bbox")), "neither a bbox nor"),
        (
            "coco",
            each("annotations", lambda box: box.update(segmentation={"size": [40, 100], "counts": "zz"})),
            "run-length",
        ),
        ("voc", swap("a.xml", "</annotation>", ""), r"a\.xml, line \d: is not valid XML"),
        ("voc", swap("a.xml", "<xmax>40", "<xmax>4"), r"a\.xml: .* negative width"),
        ("voc", swap("a.xml", "<xmax>40", "<xmax>forty"), r"a\.xml: <bndbox/xmax> is 'forty'"),
        ("voc", put("Annotations/a.xml", "<annotations/>"), "CVAT's own format"),
        ("masks", put("masks/valid/a.png", noise("a", (50, 20))), r"a\.png: gives"),
        ("masks", put("masks/valid/a.png", "cut"), r"a\.png: cannot be read"),
    ],
)
def test_what_is_ambiguous_names_the_file_and_the_cause(format, change, message, tmp_path):
    change(WRITERS[format](tmp_path, plain_scenes()))
    with pytest.raises(DataError, match=message) as caught:
        read_labelled(tmp_path)
    assert "\n" not in str(caught.value)


corner = st.tuples(st.integers(0, 59), st.integers(0, 29), st.integers(1, 40), st.integers(1, 10))
boxes = st.lists(st.tuples(st.sampled_from(["carp", "pike & perch", "lélé"]), corner), max_size=4, unique=True)


def labels_of(dataset):
    return {
        stem_of(each.name): sorted(
            (dataset.classes[label], *box)
            for label, box in zip(each.labels, each.boxes_xyxy.round(4).tolist(), strict=True)
        )
        for each in dataset.samples
    }


@given(st.lists(boxes, min_size=1, max_size=3), st.permutations(["yolo", "coco", "voc"]))
def test_boxes_survive_a_trip_through_every_format(tmp_path_factory, images, route):
    original = {
        f"s{i}": sorted((name, x, y, x + w, y + h) for name, (x, y, w, h) in rows) for i, rows in enumerate(images)
    }
    labels = original
    for format in route:
        scenes = [Scene(stem, "train", rows) for stem, rows in labels.items()]
        labels = labels_of(read_labelled(WRITERS[format](tmp_path_factory.mktemp(format), scenes)))
        assert labels == original


@pytest.mark.parametrize(
    ("format", "file"),
    [
        ("yolo", "labels/train/a.txt"),
        ("yolo", "data.yaml"),
        ("yolo", "images/train/a.png"),
        ("coco", "labels.json"),
        ("voc", "Annotations/a.xml"),
        ("masks", "train.csv"),
    ],
)
@settings(max_examples=60)
@given(
    position=st.floats(0, 1),
    cut=st.integers(0, 6),
    junk=st.sampled_from([b"", b"\0", b"\xff", b"-", b'"', b"\n", b"e999", b"[", b"null", b": "]),
)
def test_a_mutated_file_is_read_or_refused_and_loses_no_image_silently(
    format, file, tmp_path_factory, position, cut, junk
):
    folder = WRITERS[format](tmp_path_factory.mktemp("mutated"), plain_scenes())
    content = (folder / file).read_bytes()
    at = int(position * len(content))
    (folder / file).write_bytes(content[:at] + junk + content[at + cut :])
    try:
        dataset = read_labelled(folder)
    except DataError as error:
        assert str(folder) in str(error)
    else:
        assert dataset.problems or sorted(len(each.labels) for each in dataset.samples) == [0, 1, 1, 2]
        assert all(np.isfinite(each.boxes_xyxy).all() for each in dataset.samples)


def test_pixels_come_out_upright_and_in_eight_bits(tmp_path):
    image = noise("a", (100, 40))
    on_its_side(image, tmp_path / "side.jpg")
    image.convert("CMYK").save(tmp_path / "cmyk.jpg")
    Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 257).save(tmp_path / "deep.png")
    image.rotate(90, expand=True).save(tmp_path / "side.tif", tiffinfo={0x0112: 6})
    for name, expected in (
        ("side.jpg", image),
        ("side.tif", image),
        ("cmyk.jpg", image),
        ("deep.png", image.convert("L")),
    ):
        assert probe(str(tmp_path / name))[:2] == (100, 40)
        assert np.abs(load_rgb(str(tmp_path / name)).astype(int) - np.asarray(expected.convert("RGB"))).mean() < 9


@pytest.mark.parametrize("format", WRITERS)
def test_an_unreadable_image_is_never_an_empty_frame(format, tmp_path):
    file = next(path for path in WRITERS[format](tmp_path, plain_scenes()).rglob("b.png") if "masks" not in path.parts)
    noise("b", (100, 40)).save(file, "JPEG")
    file.write_bytes(file.read_bytes()[:-200])
    dataset = read_labelled(tmp_path)
    assert len(dataset.samples) == 3 and [problem.file for problem in dataset.problems] == [str(file)]


def test_dropped_boxes_are_reported(tmp_path):
    FORMS["yolo"]["repeated-and-zero-area"](write_yolo(tmp_path, plain_scenes()))
    assert [problem.cause.split()[0] for problem in read_labelled(tmp_path).problems] == [
        "repeated",
        "repeated",
        "zero-area",
    ]


def test_coco_files_find_their_own_images_among_namesakes(tmp_path):
    for name in ("east", "west"):
        scene = Scene("f0", name, [(name, 0, 0, 9, 9)])
        save(tmp_path / f"cvat/images/{name}/f0.png", scene.image())
        save(tmp_path / f"cvat/annotations/instances_{name}.json", json.dumps(coco_document([scene])))
    dataset = read_labelled(tmp_path / "cvat")
    assert (
        all(f"/{dataset.classes[each.labels[0]]}/" in each.name for each in dataset.samples)
        and len(dataset.samples) == 2
    )

    for split in ("train", "test"):
        write_coco(tmp_path / "split" / split, plain_scenes())
    (tmp_path / "split/test/images/a.png").unlink()
    dataset = read_labelled(tmp_path / "split")
    assert [len(dataset.split(name)) for name in ("train", "test")] == [4, 3] and "missing" in dataset.problems[0].cause


def test_polygons_become_masks(tmp_path):
    first = read_labelled(write_yolo(tmp_path, plain_scenes(), polygons=True)).split("train")[0]
    assert [decode_mask(outline, 100, 40).sum() for outline in first.outlines] == [30 * 20, 40 * 20]


def test_the_index_notices_every_change(tmp_path):
    folder = write_yolo(tmp_path / "real", plain_scenes())
    config = save(tmp_path / "elsewhere" / "data.yaml", f"path: {folder}\ntrain: images/train\nnames: [fish]")
    for target in (folder, config):
        assert len(read_labelled(target).split("train")[1].labels) == 0
    save(folder / "labels/train/b.txt", "0 0.5 0.5 0.1 0.1")
    for target in (folder, config):
        assert len(read_labelled(target).split("train")[1].labels) == 1


def test_input_past_the_limits_is_refused_unread(tmp_path):
    folder = write_yolo(tmp_path / "tank", plain_scenes())
    png = (folder / "images/train/b.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 13_000, 13_000) + png[24:29]
    assert "limit" in probe(
        str(save(tmp_path / "vast.png", png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]))
    )
    with (folder / "labels/train/b.txt").open("wb") as sparse:
        sparse.truncate(10**9)
    with pytest.raises(DataError, match=r"b\.txt: larger than the limit"):
        read_labelled(folder)
    folder.joinpath(*"d" * 40).mkdir(parents=True)
    with pytest.raises(DataError, match="nest deeper"):
        read_labelled(folder)
