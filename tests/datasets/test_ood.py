import io
import tarfile
from collections import Counter
from dataclasses import replace
from itertools import groupby

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from fishbench import DataError
from fishbench_datasets.locating import locate
from fishbench_datasets.ood import Source, divide, draw, read_source
from support.datasets import noise, sample, save

TENCH, DOG = "n01440764", "n02085620"


def source(name, count):
    return Source(name, divide([sample(f"{name} {index}") for index in range(count)]))


def parts(samples):
    return {each.digest: each.split for each in samples}


def test_parts_are_half_a_tenth_and_the_rest_whatever_the_names_or_the_other_images():
    photos = [sample(str(index)) for index in range(20_000)]
    whole = parts(divide(photos))
    assert [Counter(whole.values())[name] / 20_000 for name in ("pool", "val", "test")] == pytest.approx(
        [0.5, 0.1, 0.4], abs=0.02
    )
    assert parts(divide([replace(each, name="x") for each in photos[::-3]])).items() <= whole.items()


def test_near_duplicates_share_a_part_and_exact_copies_count_once():
    photos = [sample(str(index)) for index in range(200)]
    twins = [sample(f"twin {each.name}", look=each.look ^ 3) for each in photos]
    divided = divide([*photos, *twins, *photos])
    assert len(divided) == 400
    assert all(parts(divided)[a.digest] == parts(divided)[b.digest] for a, b in zip(photos, twins, strict=True))


@given(st.integers(0, 2**32 - 1), st.integers(0, 90), st.integers(0, 90))
def test_draws_are_nested_distinct_evenly_shared_and_from_the_pools(seed, one, other):
    sources = [source(name, 100) for name in ("voc", "coco", "imagenet")]
    small, large = draw(sources, min(one, other), seed), draw(sources[::-1], max(one, other), seed)
    assert all(small[name] == large[name][: len(small[name])] for name in small)
    drawn = [each for samples in large.values() for each in samples]
    assert len(parts(drawn)) == max(one, other) and set(parts(drawn).values()) <= {"pool"}
    assert np.ptp([len(samples) for samples in large.values()]) <= 1


def test_another_seed_draws_other_images_and_none_is_ever_repeated():
    photos = source("a", 100)
    assert draw([photos], 10, 0) != draw([photos], 10, 1)
    with pytest.raises(DataError, match="Too few OOD images"):
        draw([photos, replace(photos, name="same again")], len(photos.part("pool")) + 1, 0)


def test_stills_of_one_video_are_divided_by_time():
    stills = [sample(f"pond_{index:03}.jpg") for index in range(100)]
    stills[1::4] = [replace(each, look=stills[4 * row].look ^ 1023) for row, each in enumerate(stills[1::4])]
    in_time = [each.split for each in sorted(divide(stills), key=lambda each: each.name)]
    assert in_time == ["pool"] * 50 + ["val"] * 10 + ["test"] * 40


def devkit():
    meta, packed = io.BytesIO(), io.BytesIO()
    savemat(meta, {"synsets": np.array([(1, DOG), (449, TENCH)], [("ILSVRC2012_ID", "O"), ("WNID", "O")])[:, None]})
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in (("meta.mat", meta.getvalue()), ("ILSVRC2012_validation_ground_truth.txt", b"449\n1\n")):
            member = tarfile.TarInfo(f"ILSVRC2012_devkit_t12/data/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


FLAT = ("ILSVRC2012_val_00000001.JPEG", "ILSVRC2012_val_00000002.JPEG")


@pytest.mark.parametrize(
    ("names", "others"),
    [
        ((f"val/{TENCH}/{FLAT[0]}", f"val/{DOG}/{FLAT[1]}"), {}),
        ((f"{TENCH}_tench.JPEG", f"{DOG}_dog.JPEG"), {}),
        (FLAT, {"ILSVRC2012_devkit_t12.tar.gz": devkit()}),
        (
            FLAT,
            {"LOC_val_solution.csv": f"ImageId,Prediction\n{FLAT[1][:-5]},{DOG} 1 2\n{FLAT[0][:-5]},{TENCH} 1 2"},
        ),
        (
            FLAT,
            {f"boxes/{name[:-5]}.xml": f"<name>{wnid}</name>" for name, wnid in zip(FLAT, (TENCH, DOG), strict=True)},
        ),
    ],
)
def test_imagenets_fish_are_left_out_in_each_layout(names, others, tmp_path):
    for name, content in ({name: noise(name) for name in names} | others).items():
        save(tmp_path / name, content)
    read = read_source(locate(str(tmp_path)))
    assert ([each.name for each in read.samples], read.fish_left_out) == ([names[1]], 1)


def test_imagenet_with_no_classes_is_refused(tmp_path):
    save(tmp_path / FLAT[0], noise(0))
    with pytest.raises(DataError, match="its fish cannot be left out"):
        read_source(locate(str(tmp_path)))


def test_a_video_is_sampled_and_divided_by_blocks_of_time(tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "empty.mp4"), cv2.VideoWriter_fourcc(*"mp4v"), 25, (48, 32))
    for index in range(700):
        writer.write(np.asarray(noise(index)))
    writer.release()
    save(tmp_path / "cut.mp4", (tmp_path / "empty.mp4").read_bytes()[:500])
    read = read_source(locate(str(tmp_path)))
    in_time = [each.split for each in sorted(read.samples, key=lambda each: each.name)]
    assert [(part, len(list(run))) for part, run in groupby(in_time)] == [("pool", 175), ("val", 35), ("test", 140)]
    assert [problem.file for problem in read.problems] == [str(tmp_path / "cut.mp4")]
    assert read_source(locate(str(tmp_path / "empty.mp4"))).edition == read.edition
