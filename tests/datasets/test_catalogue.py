import hashlib
import io
import json
import tarfile
import zipfile
from dataclasses import replace

import pytest
from PIL import Image

import fishbench
from fishbench import DataError
from fishbench.cli.main import main
from fishbench_datasets.catalogue import unpacking
from fishbench_datasets.catalogue.manifest import manifests
from fishbench_datasets.download import download
from support.datasets import noise, plain_scenes, save, write_masks, write_voc, write_yolo

URL = "https://example.org/set.zip"


def jpeg(key):
    stream = io.BytesIO()
    noise(key).save(stream, "JPEG")
    return stream.getvalue()


def pack(file, members):
    if file.suffix == ".zip":
        with zipfile.ZipFile(file, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return file
    with tarfile.open(file, "w:gz" if file.suffix == ".tgz" else "w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
            else:
                member.size = len(content)
            archive.addfile(member, io.BytesIO(content) if member.size else None)
    return file


def publish(mirror, monkeypatch, name, *layouts):
    """Serve archives in a set's real layout from its last address, and make the manifest expect them."""
    archives = []
    for archive, members in zip(manifests()[name].archives, layouts, strict=True):
        file = pack(mirror.file_for(archive.urls[-1]), members)
        checksum = archive.checksum and f"md5:{hashlib.md5(file.read_bytes()).hexdigest()}"
        archives.append(replace(archive, checksum=checksum, contents_sha256=None))
    monkeypatch.setitem(manifests(), name, replace(manifests()[name], archives=tuple(archives)))


def photos(pattern, count=30):
    return {pattern.format(index): jpeg(pattern + str(index)) for index in range(count)}


def members_of(folder, prefix):
    return {f"{prefix}/{file.relative_to(folder)}": file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def tank_export():
    members = {"repo-7ed/models/big.pt": b"unwanted"}
    for project, video in (("patin-dataset", "2025-07-30-07-42-50"), ("patin-flow-dataset-2", "patin-flow")):
        for frame in range(30):
            split, copies = ("valid", "a") if frame % 5 == 0 else ("train", "abc")
            for stem in (f"{split}/{video}_mp4-{frame:04}_jpg.rf.{copy}" for copy in copies):
                members[f"repo-7ed/datasets/{project}/images/{stem}.jpg"] = jpeg(video) + stem.encode()
                members[f"repo-7ed/datasets/{project}/labels/{stem}.txt"] = b"0 0.5 0.5 0.4 0.4"
    return members


def test_the_main_job_fetches_what_it_needs_on_a_fresh_machine(mirror, monkeypatch, tmp_path):
    publish(mirror, monkeypatch, "tank", tank_export())
    publish(mirror, monkeypatch, "coco", photos("val2017/{:012}.jpg"))
    voc = photos("VOCdevkit/VOC2007/JPEGImages/{:06}.jpg") | photos("VOCdevkit/VOC2007/SegmentationClass/{:06}.png")
    publish(mirror, monkeypatch, "voc", voc)
    imagenette = photos("imagenette2-320/train/n01440764/{}.JPEG", 4) | photos("imagenette2-320/val/n03000684/{}.JPEG")
    publish(
        mirror,
        monkeypatch,
        "imagenet",
        photos("samples-bc6/n020000{:02}_x.JPEG") | photos("s/n01443537_{}.JPEG", 1),
        imagenette,
    )

    row = fishbench.run("yolov8n", ood=0.3, weights="none", epochs=1, imgsz=64, results=tmp_path / "results")
    assert [row[f"edition_{name}"].partition("@")[0] for name in ("coco", "voc", "imagenet")] == ["30", "30", "60"]
    assert (row["test_images"], row["neighbour_share"], row["fish_left_out_imagenet"]) == (12, 0, 5)
    assert not list((tmp_path / "data").rglob("*.zip")) and not list((tmp_path / "data").rglob("big.pt"))
    assert {each["name"] for each in fishbench.list_data() if each["state"] == "here"} == {
        "tank",
        "coco",
        "voc",
        "imagenet",
    }


@pytest.mark.parametrize(
    ("name", "write", "prefix"),
    [("deepfish", write_masks, "DeepFish/Segmentation"), ("natick", write_voc, "data_release/fish_data")],
)
def test_labelled_sets_unpack_into_what_the_readers_read(name, write, prefix, mirror, monkeypatch, tmp_path):
    publish(mirror, monkeypatch, name, members_of(write(tmp_path / "source", plain_scenes()), prefix))
    assert main(["data", "get", name]) == 0
    assert fishbench.check_data(name, results=tmp_path / "results")["boxes"] == 4


@pytest.mark.parametrize(
    ("name", "cause"), [("coco", "not the published"), ("u45", "does not hold the published files")]
)
def test_a_download_that_differs_leaves_no_dataset(name, cause, mirror, tmp_path):
    pack(mirror.file_for(manifests()[name].archives[0].urls[0]), {"val2017/upload/FE/1.png": b"x"})
    with pytest.raises(DataError, match=cause):
        fishbench.get_data(name)
    assert not (tmp_path / "data" / name).exists() and not list((tmp_path / "data").rglob("*.zip*[!k]"))


def test_a_set_behind_a_login_says_where_to_get_it_and_where_to_put_it(mirror, tmp_path):
    with pytest.raises(DataError, match=rf"image-net\.org.*{tmp_path}/data/imagenet-val"):
        fishbench.get_data("imagenet-val")


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_broken_download_resumes(honours_ranges, mirror, tmp_path):
    content = save(mirror.file_for(URL), bytes(range(256)) * 2000).read_bytes()
    mirror.break_after, mirror.honours_ranges = 200_000, honours_ranges
    with pytest.raises(DataError, match="Cannot download"):
        download(URL, tmp_path / "set.zip")
    assert download(URL, tmp_path / "set.zip", f"md5:{hashlib.md5(content).hexdigest()}").read_bytes() == content
    assert 100_000 < int(mirror.requests[-1][1][6:-1]) <= 200_000


@pytest.mark.parametrize("suffix", [".zip", ".tar"])
@pytest.mark.parametrize("name", ["../out.txt", "a/../../out.txt", "..\\out.txt", "{tmp}/out.txt"])
def test_no_member_lands_outside_the_folder(suffix, name, tmp_path):
    archive = pack(tmp_path / f"a{suffix}", {name.format(tmp=tmp_path): b"x"})
    with pytest.raises(DataError, match="outside its folder"):
        unpacking.unpack(archive, {"": ""}, tmp_path / "into")
    assert not (tmp_path / "out.txt").exists()


def test_links_are_not_unpacked_and_size_is_limited(tmp_path, monkeypatch):
    archive = pack(tmp_path / "a.tar", {"up": str(tmp_path), "up/out.txt": b"x" * 100})
    unpacking.unpack(archive, {"": ""}, tmp_path / "into")
    assert not (tmp_path / "out.txt").exists() and (tmp_path / "into/up/out.txt").exists()
    monkeypatch.setattr(unpacking, "MAX_ARCHIVE_BYTES", 99)
    with pytest.raises(DataError, match="past the limit"):
        unpacking.unpack(archive, {"": ""}, tmp_path / "again")


def test_check_reports_copies_and_the_leak_in_an_export(tmp_path, capsys):
    for name, content in tank_export().items():
        save(tmp_path / name, content)
    assert (
        main(["data", "check", str(tmp_path / "repo-7ed/datasets/patin-dataset"), "--results", str(tmp_path / "out")])
        == 0
    )
    text = capsys.readouterr().out
    assert "Augmented copies of another image: 48" in text and "Leak:" in text


def test_check_lists_every_problem_and_draws_the_labels(tmp_path, capsys):
    folder = write_yolo(tmp_path / "tank", plain_scenes())
    save(folder / "labels/train/b.txt", "0 1 2\nfish\n")
    save(folder / "images/train/e.png", "not an image")
    assert main(["data", "check", str(folder), "--results", str(tmp_path / "out"), "--json"]) == 2
    report = json.loads(capsys.readouterr().out)
    assert sorted((each["file"][-5:], each["line"] or 0) for each in report["problems"]) == [
        ("b.txt", 1),
        ("b.txt", 2),
        ("e.png", 0),
    ]
    assert report["splits"]["train"] == {"images": 2, "boxes": 2, "empty": 1, "classes": {"fish": 2}}
    # The first tile is the test image, 2.52 times enlarged; its box's top edge runs through this point.
    assert Image.open(report["contact_sheet"]).getpixel((100, 18 + 25)) == pytest.approx((255, 45, 149), abs=70)
