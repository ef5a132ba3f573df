from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageEnhance, ImageOps

from fishbench import DataError
from fishbench_datasets.images import probe
from fishbench_datasets.origins import origins_of
from fishbench_datasets.reading import read_labelled
from fishbench_datasets.similarity import NEAR_BITS, has_near_duplicate, linked_groups, near_pairs
from fishbench_datasets.splits import partition
from fishbench_datasets.types import SPLITS, Dataset
from support.datasets import Scene, noise, sample, write_coco


def fish(name, **fields):
    return sample(name, [[0, 0, 9, 9]], **fields)


def origin_of(name):
    return origins_of([name])[0]


def split(samples, **options):
    return partition([Dataset("d", "YOLO", ("fish",), samples)], **options)


def sides(samples, key):
    found = defaultdict(set)
    for each in samples:
        found[key(each)].add(each.split)
    return found


@pytest.mark.parametrize(
    ("name", "origin"),
    [
        ("train/images/pond_mp4-0012_jpg.rf.9f3a.jpg", ("pond_mp4-", 12)),
        ("JPEGImages/7268_F1_f000120.jpg", ("7268_F1_f", 120)),
        ("cam2/000045.png", ("cam2/", 45)),
        ("frame_7_flip_aug2.jpg", ("frame_", 7)),
        ("carp.jpg", ("carp", -1)),
        ("carp7 - Copy.jpg", ("carp", 7)),
        ("fin_rot_001.jpg", ("fin_rot_", 1)),
        ("pond_15_Aug_0001.jpg", ("pond_15_Aug_", 1)),
        ("images/0b1f3c9e-pond_0012.jpg", ("pond_", 12)),
    ],
)
def test_clip_and_frame_come_from_the_name(name, origin):
    assert origin_of(name) == origin


@given(st.lists(st.integers(1, 12), min_size=10, max_size=30), st.randoms())
def test_many_clips_are_never_divided_and_file_order_does_not_matter(lengths, random):
    samples = [fish(f"clip{clip}_f{frame}.jpg") for clip, length in enumerate(lengths) for frame in range(length + 2)]
    result = split(samples).dataset.samples
    assert len(result) == len(samples) and {each.split for each in result} == set(SPLITS)
    assert all(len(found) == 1 for found in sides(result, lambda each: origin_of(each.name).clip).values())
    random.shuffle(samples)
    assert sides(split(samples).dataset.samples, lambda each: each.name) == sides(result, lambda each: each.name)


@given(st.lists(st.integers(30, 150), min_size=1, max_size=3))
def test_few_videos_are_cut_by_time_with_gaps_and_copies_together(lengths):
    names = [f"v{v}_{f}_jpg.rf.{copy}.jpg" for v, length in enumerate(lengths) for f in range(length) for copy in "ab"]
    by_origin = sides(split(list(map(fish, names))).dataset.samples, lambda each: origin_of(each.name))
    assert set().union(*by_origin.values()) == set(SPLITS)
    for (clip, frame), found in by_origin.items():
        assert all(by_origin.get((clip, frame + step), found) == found for step in (1, 2)) and len(found) == 1


@pytest.mark.parametrize(
    "pattern", ["pond_{0:04}_cam1", "p_{0}_1920x1080", "f{0:04}_t{1}.{2}0", "snap-12h{1:02}m{2}s{3}"]
)
def test_one_video_is_cut_by_time_wherever_its_frame_number_stands(pattern):
    names = [pattern.format(frame, frame // 2, frame % 2, frame * 7 % 10) + ".jpg" for frame in range(100)]
    result = split(list(map(fish, names)))
    assert result.method == "by time"
    assert [each.name for each in result.dataset.split("test")] == names[20:30] + names[80:90]


def test_roboflow_names_that_recur_by_numbering_are_not_copies():
    samples = [fish(f"{name}/frame_{index}_jpg.rf.{name}.jpg", split=name) for name in SPLITS for index in range(10)]
    assert not split(samples).leaks


def test_copies_are_found_between_joined_sets():
    first = [fish(f"{name}/p{index}_jpg.rf.a.jpg", split=name) for index, name in enumerate(SPLITS)]
    second = [fish(f"{name}/p{2 - index}_jpg.rf.b.jpg", split=name) for index, name in enumerate(SPLITS)]
    second[0] = replace(second[0], look=first[2].look ^ 255)
    result = partition([Dataset("d", "YOLO", ("fish",), samples) for samples in (first, second)])
    assert [(copy.name, original.name) for copy, original in result.leaks] == [(second[0].name, first[2].name)]


def test_near_duplicates_under_unrelated_names_stay_together():
    samples = [fish(f"{name * (index + 1)}.jpg") for index in range(40) for name in "ab"]
    samples[1::2] = [
        replace(each, look=twin.look ^ 0b101) for twin, each in zip(samples[::2], samples[1::2], strict=True)
    ]
    result = split(samples)
    assert result.method == "by scene" and result.near_duplicate_share() == 0
    assert all(
        a.split == b.split for a, b in zip(result.dataset.samples[::2], result.dataset.samples[1::2], strict=True)
    )


def test_group_by_overrides_the_names():
    samples = [
        fish(f"pond{pond}/clip{clip}_{frame}.jpg") for pond in range(4) for clip in range(9) for frame in range(3)
    ]
    for rule in ("folder", r"pond(\d)"):
        found = sides(split(samples, group_by=rule).dataset.samples, lambda each: each.name[:5])
        assert sorted(map(len, found.values())) == [1] * 4 and set().union(*found.values()) == set(SPLITS)
    for rule, cause in (("(", "not 'folder'"), ("lake", "does not match"), ("pond", "too few")):
        with pytest.raises(DataError, match=cause):
            split(samples, group_by=rule)


def test_copies_of_held_out_images_leave_training():
    test, val = fish("test/p_5_jpg.rf.aa.jpg", split="test"), fish("val/q.jpg", split="val")
    train = [fish("train/p_5_jpg.rf.bb.jpg"), fish("train/other.jpg", digest=val.digest), fish("train/q.jpg")]
    result = split([test, val, *(replace(each, split="train") for each in train)])
    assert [each.name for each in result.dataset.split("train")] == ["train/q.jpg"]
    assert [original.name for _, original in result.leaks] == [test.name, val.name]


def test_scattered_frames_are_measured_and_can_be_split_again():
    splits = {0: "test", 5: "val"}
    stills = [fish(f"v_{frame}.jpg", split=splits.get(frame % 10, "train")) for frame in range(100)]
    assert split(stills).neighbour_share() == 0
    samples = [replace(each, look=each.look % 1024) for each in stills]
    assert (split(samples).neighbour_share(), split(samples, resplit=True).neighbour_share()) == (1, 0)


def test_with_no_test_split_the_users_validation_images_are_the_test():
    samples = [fish(f"c{index}_0.jpg", split="val" if index < 5 else "train") for index in range(40)]
    result = split(samples).dataset
    assert [each.name for each in result.split("test")] == [each.name for each in samples[:5]]
    assert 2 <= len(result.split("val")) <= 6


def test_joined_sets_keep_images_whose_names_and_ids_collide(tmp_path):
    sets = [
        read_labelled(write_coco(tmp_path / name, [Scene("0001", name, [(name, 0, 0, 9, 9)])]))
        for name in ("pike", "carp")
    ]
    joined = partition(sets).dataset
    assert [joined.classes[each.labels[0]] for each in joined.samples] == ["pike", "carp"]


def test_deepfish_small_has_no_clip_on_two_sides(real_data):
    result = partition([read_labelled(real_data / "deepfish-small")]).dataset
    found = sides(result.samples, lambda each: each.name.rpartition("_f")[0])
    assert len(result.samples) == 653 and Counter(map(len, found.values())) == {1: 67}
    assert [len(result.split(name)) / 653 for name in SPLITS] == pytest.approx([0.7, 0.1, 0.2], abs=0.06)


@given(st.integers(0, 10**6))
def test_the_near_duplicate_search_equals_comparing_all_pairs(seed):
    rng = np.random.default_rng(seed)
    bases = rng.integers(0, 2**64, 25, np.uint64).tolist()
    looks = [
        bases[rng.integers(25)] ^ sum(1 << int(bit) for bit in rng.choice(64, rng.integers(5), False))
        for _ in range(80)
    ]
    near = np.array([[(a ^ b).bit_count() <= NEAR_BITS for b in looks] for a in looks])
    assert linked_groups(80, near_pairs(looks)) == linked_groups(80, np.argwhere(near))
    assert (has_near_duplicate(looks[:30], looks[30:]) == near[:30, 30:].any(1)).all()


def test_the_search_does_linear_work_even_when_all_images_look_alike():
    def pairs_found(count):
        return len(near_pairs(np.random.default_rng(0).integers(0, 2**16, count).tolist()))

    assert pairs_found(20_000) < 20_000 * 250


def test_flipped_brightened_and_shrunk_copies_look_alike(tmp_path):
    image = noise("scene", (320, 240))
    versions = [ImageOps.mirror(image), ImageEnhance.Brightness(image).enhance(0.8), image.reduce(2), noise("else")]
    for index, version in enumerate([image, *versions]):
        version.save(tmp_path / f"{index}.jpg")
    looks = [probe(str(tmp_path / f"{index}.jpg")).look for index in range(5)]
    assert has_near_duplicate(looks[1:], looks[:1]).tolist() == [True, True, True, False]
