from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fishbench
from fishbench.training import winograd
from fishbench.training.augmentation import Augmenter
from fishbench.training.cpu_normalisation import CpuBatchNorm2d
from fishbench.training.frames import Frames
from fishbench.training.hardware import prepare_hardware
from fishbench.training.loop import Schedule, fit
from fishbench.training.parallel import in_lanes
from fishbench.training.predictor import Predictor
from fishbench.training.selection import Epoch, contenders, has_stalled
from fishbench.training.starting import for_training
from fishbench.training.stepper import Stepper
from fishbench_adapters.adapter import Limits
from fishbench_adapters.models import find_model
from fishbench_adapters.spec import Recipe
from fishbench_datasets.reading import read_labelled
from support.datasets import blob_scenes, write_yolo


@pytest.fixture(scope="module")
def blobs(tmp_path_factory):
    return read_labelled(
        write_yolo(tmp_path_factory.mktemp("blobs"), blob_scenes(["train"] * 6), polygons=True)
    ).samples


def cpu():
    return prepare_hardware("cpu", mixed_precision=False)


@given(seed=st.integers(0, 10**6), mosaic=st.booleans(), stretch=st.booleans())
def test_boxes_and_masks_follow_the_pixels(blobs, seed, mosaic, stretch):
    frames = Frames(128, stretch=stretch, budget_bytes=0)
    view = Augmenter(blobs, frames, Recipe(hsv=(0, 0, 0)), masks=True).view(
        0, np.random.default_rng(seed), mosaic=mosaic
    )
    is_fish = view.pixels[..., 0] < 65
    for number, box in enumerate(view.boxes_xyxy, 1):
        rows, columns = np.nonzero(view.instances == number)
        assert [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] == pytest.approx(box, abs=1.2)
        left, top, right, bottom = np.rint(box).astype(int)
        assert is_fish[top + 1 : bottom - 1, left + 1 : right - 1].all()
    if not mosaic:
        rows, columns = np.nonzero(is_fish)
        assert [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] == pytest.approx(
            view.boxes_xyxy[0], abs=1.5
        )


def test_the_image_cache_stays_within_its_budget(blobs):
    frames = Frames(64, stretch=True, budget_bytes=int(2.5 * 64 * 64 * 3))
    assert [frames.pixels(each) is frames.pixels(each) for each in blobs] == [True, True, False, False, False, False]


class Counting:
    """A task whose validation scores are given, and which notes what reaches the loss."""

    score_name = "score"

    def __init__(self, size, scores):
        self.network = torch.nn.Linear(1, 1)
        self.size, self.scores, self.batches, self.weights = size, iter(scores), [], []

    def __len__(self):
        return self.size

    def prepare_epoch(self, network, epoch, rng, notes):
        pass

    def item(self, index, rng, epoch):
        return index

    def loss(self, batch):
        self.batches.append(list(batch))
        return {"loss": (self.network(torch.ones(1)) - 5).square().sum()}

    def validate(self, network, contending_from):
        self.weights.append(network.weight.item())
        return next(self.scores)


def test_the_loop_sees_every_item_stops_early_and_returns_the_chosen_epoch(tmp_path):
    task = Counting(5, [(0.1, 0), (0.497, 2), (0.5, 9), (0.496, 3), (0.3, None), (0.9, 0)])
    history, state = fit(task, Schedule(10, 2, 4, 0.1, 0, Recipe()), cpu(), tmp_path)
    assert len(history) == 5 and state["weight"].item() == task.weights[1] != task.weights[2]
    assert [len(batch) for batch in task.batches[:2]] == [3, 2]
    assert sorted(task.batches[0] + task.batches[1]) == [0, 1, 2, 3, 4]


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 4)), min_size=1, max_size=15))
def test_the_chosen_epoch_follows_the_rule_and_was_never_discarded(results):
    history = [Epoch(number, 0, {}, score * 0.0021, count, 0) for number, (score, count) in enumerate(results, 1)]
    chosen = contenders(history)[0]
    close = [each for each in history if each.val_score >= max(each.val_score for each in history) - 0.005]
    assert chosen in close and chosen.val_false_positives == min(each.val_false_positives for each in close)
    assert all(chosen in contenders(history[:end]) for end in range(chosen.number, len(history) + 1))


def test_a_model_that_has_not_begun_to_learn_is_not_stopped():
    assert not has_stalled([Epoch(number, 0, {}, 0.0, None, 0) for number in range(1, 30)], 5)


@pytest.mark.parametrize("steps_per_epoch", [32, 41])
def test_the_given_learning_rate_is_the_one_used_at_any_ood_share(steps_per_epoch):
    rates = [
        Schedule(100, 0, 16, 0.005, 0, Recipe()).lr_at(step, steps_per_epoch) for step in range(100 * steps_per_epoch)
    ]
    assert rates[0] < 0.0001 and rates[-1] < 0.0001
    assert (np.argmax(rates) + 1, max(rates)) == (3 * steps_per_epoch, pytest.approx(0.005 * 0.97, rel=0.002))


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
@pytest.mark.parametrize("error", [torch.OutOfMemoryError("CUDA"), RuntimeError("MPS backend out of memory")])
def test_running_out_of_memory_keeps_the_effective_batch(optimizer, error):
    def weights_after(fits):
        torch.manual_seed(0)
        network, sizes = torch.nn.Linear(3, 1), []

        def loss(part):
            if len(part) > fits:
                raise error
            sizes.append(len(part))
            return {"loss": network(torch.stack(list(part))).square().mean()}

        stepper = Stepper(network, loss, Recipe(optimizer=optimizer), cpu())
        for batch in torch.randn(3, 10, 3):
            stepper.step(list(batch), 0.1)
        return network.weight, max(sizes)

    (whole, _), (in_parts, largest) = weights_after(10), weights_after(3)
    assert largest == 3
    torch.testing.assert_close(in_parts, whole)
    with pytest.raises(type(error)):
        weights_after(0)


def test_prediction_also_survives_running_out_of_memory(blobs, monkeypatch):
    adapter, _ = for_training(find_model("yolov8n"), ["fish"], 64, 0, None)
    predictor = Predictor(adapter, Frames(64, stretch=False, budget_bytes=0), cpu(), Limits(0.001, 0.7, 300))
    expected, detect = predictor.predict(blobs), type(adapter).detect

    def cramped(self, images, limits):
        if len(images) > 2:
            raise torch.OutOfMemoryError("CUDA")
        return detect(self, images, limits)

    monkeypatch.setattr(type(adapter), "detect", cramped)
    for found, wanted in zip(predictor.predict(blobs), expected, strict=True):
        np.testing.assert_allclose(found.scores, wanted.scores, rtol=1e-4)
    assert predictor.batch_size <= 2


@pytest.mark.parametrize("name", ["yolov8n-seg", "ssd-mobilenet", "faster-rcnn-mobilenet"])
def test_several_lanes_and_a_stream_find_what_one_lane_finds(name, tmp_path):
    rng = np.random.default_rng(0)
    images = [rng.integers(256, size=(rng.choice([30, 64]), 64, 3), dtype=np.uint8) for _ in range(14)]
    spec = find_model(name)
    adapter, _ = for_training(spec, ["fish"], 64, 0, None)

    def scores(cores, batch_size):
        frames = Frames(64, stretch=spec.stretch, budget_bytes=0)
        predictor = Predictor(adapter, frames, replace(cpu(), cores=cores), Limits(0.001, 0.7, 5))
        predictor.batch_size = batch_size
        return [each.scores for each in predictor.predict_stream(images)]

    for found, wanted in zip(scores(3, 5), scores(1, 1), strict=True):
        assert len(wanted)
        np.testing.assert_allclose(found, wanted, rtol=1e-4)


@pytest.mark.parametrize(("cores", "threads"), [(1, 1), (2, 1), (6, 2), (7, 7), (16, 4)])
def test_lanes_divide_the_cores_keep_the_order_and_read_little_ahead(cores, threads):
    jobs, hardware = iter(range(100)), replace(cpu(), cores=cores)
    made = in_lanes(lambda job: (job, torch.get_num_threads()), jobs, hardware)
    assert [next(made) for _ in range(20)] == [(job, threads) for job in range(20)]
    assert next(jobs) < 27
    made.close()
    assert torch.get_num_threads() == cores
    cpu()


@given(
    shape=st.tuples(*[st.integers(1, highest) for highest in (40, 5, 19, 19)]),
    outputs=st.integers(1, 5),
    learning=st.sampled_from([(0, 1, 2), (0, 2), (1,), (2,)]),
)
def test_winograd_equals_the_plain_convolution_and_its_gradients(shape, outputs, learning):
    torch.manual_seed(0)
    tensors = [torch.randn(size) for size in (shape, (outputs, shape[1], 3, 3), (outputs,))]
    learners = [tensors[at].requires_grad_() for at in learning]
    gradient = torch.randn(shape[0], outputs, *shape[2:])
    ours, plain = (
        (output, *torch.autograd.grad(output, learners, gradient))
        for output in (winograd.Convolution.apply(*tensors), torch.conv2d(*tensors, padding=1))
    )
    for found, wanted in zip(ours, plain, strict=True):
        torch.testing.assert_close(found, wanted, rtol=0, atol=1e-4 * max(wanted.abs().max().item(), 1))


@pytest.mark.parametrize(
    ("channels", "options", "is_used"),
    [(64, {}, True), (16, {}, False), (64, {"stride": 2}, False), (64, {"padding_mode": "reflect"}, False)],
)
def test_winograd_serves_only_the_wide_plain_layers(channels, options, is_used):
    conv, images = torch.nn.Conv2d(channels, channels, 3, padding=1, **options), torch.randn(4, channels, 16, 16)
    wanted = conv(images)
    cpu().place(conv)
    found = conv(images)
    assert isinstance(found.grad_fn, torch.autograd.function.BackwardCFunction) == is_used
    torch.testing.assert_close(found, wanted, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("cuda", "mps", "expected"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_cuda_then_mps_then_the_cpu(cuda, mps, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: int(cuda))
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert prepare_hardware(None, mixed_precision=False).device.type == expected


def test_every_core_is_used_whatever_ultralytics_set(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.delenv("BENCH_THREADS", raising=False)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: {0, 1}, raising=False)
    torch.set_num_threads(1)
    assert cpu().cores == torch.get_num_threads() == 2


@pytest.mark.parametrize("name", ["yolov8n", "rtmdet-tiny"])
def test_every_added_image_reaches_the_loss(name, small, tmp_path, monkeypatch):
    from fishbench_adapters import models
    from fishbench_adapters.adapter import adapter_class

    spec = find_model(name)
    monkeypatch.setattr(models, "BUILT_IN", (replace(spec, recipe=Recipe(mosaic=0, scale=0)),))
    counts, loss = [], adapter_class(spec).loss

    def noting(self, images, targets):
        counts.extend(len(target.labels) for target in targets)
        return loss(self, images, targets)

    monkeypatch.setattr(adapter_class(spec), "loss", noting)
    fishbench.run(name, weights="none", ood=0.6, results=tmp_path, **small)
    assert sorted(counts) == [0] * 3 + [1] * 5


@pytest.mark.parametrize(("groups", "kernel"), [(1, 3), (64, 5)])
def test_bf16_gradients_on_a_single_pixel_come_from_that_pixel_alone(groups, kernel):
    conv = torch.nn.Conv2d(64, 64, kernel, 2, kernel // 2, groups=groups)
    hardware = replace(cpu(), dtype=torch.bfloat16)
    Stepper(conv, None, Recipe(), hardware)
    memory = torch.full((20_000,), 1e6, dtype=torch.bfloat16)
    pixels = memory[10_000:10_512].fill_(1).view(8, 1, 1, 64).permute(0, 3, 1, 2)
    with hardware.autocast():
        conv(pixels).sum().backward()
    expected = torch.zeros_like(conv.weight)
    expected[..., kernel // 2, kernel // 2] = 8
    torch.testing.assert_close(conv.weight.grad, expected)


@given(st.integers(1, 25), st.sampled_from([32, 33, 48]), st.booleans(), st.booleans())
def test_cpu_batch_norm_equals_torchs(channels, side, is_training, is_channels_last):
    torch.manual_seed(0)
    layout = torch.channels_last if is_channels_last else torch.contiguous_format
    images = (2 * torch.randn(4, channels, side, side) + torch.arange(side) / 4).to(memory_format=layout)
    gradient, results = torch.randn(images.shape), []
    for kind in (CpuBatchNorm2d, torch.nn.BatchNorm2d):
        norm = kind(channels).train(is_training)
        for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            tensor.data.copy_(torch.linspace(0.5, 2, channels))
        norm.weight.requires_grad_(is_training)
        learners = [images.requires_grad_(), *(each for each in norm.parameters() if each.requires_grad)]
        output = norm(images).mul_(2)  # activations work in place
        results.append((output, torch.autograd.grad(output, learners, gradient), norm.state_dict()))
    torch.testing.assert_close(*results, atol=5e-3, rtol=1e-4)
