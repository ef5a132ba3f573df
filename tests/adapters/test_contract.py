"""What every family must do, on the CPU and on a GPU."""

import copy
import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest
import safetensors.torch
import torch

import fishbench
from fishbench.scoring.matching import evaluate
from fishbench.training.augmentation import Augmenter
from fishbench.training.detection import DetectionTask
from fishbench.training.frames import Frames
from fishbench.training.hardware import Hardware, prepare_hardware
from fishbench.training.predictor import Predictor
from fishbench.training.starting import for_training
from fishbench.training.stepper import Stepper
from fishbench_adapters.adapter import Adapter, Limits, Target
from fishbench_adapters.models import BUILT_IN, find_model
from fishbench_datasets.reading import read_labelled
from support.commands import folder_of, record_of
from support.datasets import blob_scenes, noise, write_yolo
from support.stock_models import FAMILIES, load_exported, stock_detections

LIMITS = Limits(0.001, 0.7, 300)
NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
CASES = [
    pytest.param((name, device), id=f"{name}-{device}", marks=[NEEDS_GPU] if device == "cuda" else [])
    for device in ("cpu", "cuda")
    for name in [*FAMILIES, "ssd-mobilenetv2"]
]


@dataclass
class Learned:
    adapter: Adapter
    hardware: Hardware
    frames: Frames
    samples: list
    device: str

    def predict(self, limits=LIMITS):
        return Predictor(self.adapter, self.frames, self.hardware, limits).predict(self.samples)


@pytest.fixture(scope="module", params=CASES)
def learned(request, tmp_path_factory):
    """A network trained from nothing until it knows four wide images."""
    name, device = request.param
    spec, hardware = find_model(name), prepare_hardware(device, mixed_precision=True)
    samples = read_labelled(
        write_yolo(tmp_path_factory.mktemp("few"), blob_scenes(["train"] * 4), polygons=True)
    ).samples
    side = 160 if name == "faster-rcnn-mobilenet" else 96  # its only feature maps have a stride of 32
    adapter, _ = for_training(spec, ["fish"], side, 0, None)
    for module in adapter.network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 0.5  # so that a few dozen steps are enough
    frames = Frames(side, stretch=spec.stretch, budget_bytes=10**7)
    still = replace(spec.recipe, mosaic=0, scale=0, translate=0.1, flip=0, hsv=(0, 0, 0))
    task = DetectionTask(adapter, Augmenter(samples, frames, still, masks=spec.masks), samples, [], LIMITS, hardware, 1)
    stepper = Stepper(adapter.network, task.loss, still, hardware)
    rng = np.random.default_rng(0)
    result = Learned(adapter, hardware, frames, samples, device)
    for _ in range(25):
        adapter.network.train()
        for _ in range(10):
            stepper.step([task.item(index, rng, 1) for index in range(len(samples))], spec.recipe.lr)
        found = result.predict()
        if evaluate(samples, found, 300).map50 > 0.9 and min(each.scores.max(initial=0) for each in found) > 0.3:
            break
    return result


def test_learns_a_few_wide_images_and_answers_in_their_pixels(learned):
    found = learned.predict()
    assert evaluate(learned.samples, found, 300).map50 > 0.8
    for each in found:
        assert (each.boxes_xyxy >= 0).all() and (each.boxes_xyxy <= (200, 112, 200, 112)).all()


def test_masks_land_on_the_fish(learned):
    found = learned.predict(replace(LIMITS, masks=learned.adapter.spec.masks))
    if learned.adapter.spec.masks:
        assert evaluate(learned.samples, found, 300, masks=True).map50 > 0.8
    else:
        assert not any(each.masks for each in found)


def test_the_engine_sets_floor_and_cap(learned):
    everything = learned.predict(Limits(1e-9, 0.99, 300))
    assert max(len(each.scores) for each in everything) > 2
    assert max(len(each.scores) for each in learned.predict(Limits(1e-9, 0.99, 2))) == 2
    confident = np.concatenate([each.scores for each in learned.predict(Limits(0.2, 0.99, 300))])
    assert len(confident) and confident.min() > 0.2


def test_images_with_no_fish_give_a_positive_loss_and_lower_the_scores(learned):
    adapter, hardware = copy.deepcopy(learned.adapter), learned.hardware
    side = adapter.imgsz
    predictor = Predictor(adapter, learned.frames, hardware, LIMITS)
    padded = [
        np.pad(image, ((0, side - len(image)), (0, 0), (0, 0)), constant_values=114)
        for image in (predictor._padded(each, learned.frames.pixels(each)) for each in learned.samples[:2])
    ]
    images = hardware.as_input(torch.from_numpy(np.stack(padded)))
    nothing = Target(images.new_zeros(0, 4), images.new_zeros(0).long(), images.new_zeros(side, side).int())

    def top_score():
        with torch.no_grad():
            adapter.network.eval()
            return sum(float(each.scores[:1].sum()) for each in adapter.detect(images, LIMITS))

    before = top_score()
    stepper = Stepper(adapter.network, lambda batch: adapter.loss(images, batch), adapter.spec.recipe, hardware)
    adapter.network.train()
    for module in adapter.network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.eval()  # only the gradient may move the scores
    losses = [float(sum(stepper.step([nothing, nothing], adapter.spec.recipe.lr / 4).values())) for _ in range(3)]
    assert np.isfinite(losses).all() and losses[0] > 0
    assert top_score() < 0.9 * before


def test_a_diverged_network_is_an_error_and_not_a_clean_sheet(learned):
    broken = replace(learned, adapter=copy.deepcopy(learned.adapter))
    with torch.no_grad():
        for name in broken.adapter.class_layers():
            for parameter in broken.adapter.network.get_submodule(name).parameters():
                parameter.fill_(torch.nan)
    with pytest.raises(FloatingPointError):
        broken.predict()


_PREDICT_ELSEWHERE = """
import sys, numpy, pathlib, fishbench
from fishbench.scoring.found import Predictions
model, weights, data, results, device, side = sys.argv[1:]
row = fishbench.audit(model, weights, ood_test=data, imgsz=int(side), results=results, device=device)
stored = Predictions.load(next(pathlib.Path(results).rglob("*.npz")))
rows = {each.name: numpy.c_[found.boxes_xyxy, found.scores] for each, found in zip(stored.samples, stored.found)}
numpy.savez(f"{results}/out", **rows)
"""


def test_a_saved_checkpoint_predicts_the_same_in_a_new_process(learned, tmp_path):
    state = {name: each.cpu().contiguous().clone() for name, each in learned.adapter.network.state_dict().items()}
    safetensors.torch.save_file(state, tmp_path / "model.safetensors")
    folder = learned.samples[0].path.rpartition("/")[0]
    arguments = [
        learned.adapter.spec.name,
        tmp_path / "model.safetensors",
        folder,
        tmp_path / "results",
        learned.device,
    ]
    subprocess.run([sys.executable, "-c", _PREDICT_ELSEWHERE, *arguments, str(learned.adapter.imgsz)], check=True)
    elsewhere = np.load(tmp_path / "results" / "out.npz")
    for sample, found in zip(learned.samples, learned.predict(), strict=True):
        there, here = elsewhere[sample.name.rpartition("/")[2]], np.c_[found.boxes_xyxy, found.scores]
        np.testing.assert_allclose(sorted(there.tolist()), sorted(here.tolist()), atol=1e-4)  # ties come in any order


def test_exports_reproduce_the_run_and_load_in_the_library(learned, small, tmp_path):
    name, side = learned.adapter.spec.name, learned.adapter.imgsz
    state = {key: each.cpu().contiguous().clone() for key, each in learned.adapter.network.state_dict().items()}
    safetensors.torch.save_file(state, tmp_path / "model.safetensors")
    options = {"data": small["data"], "ood_test": small["ood_test"], "imgsz": side, "device": learned.device}
    row = fishbench.audit(name, tmp_path / "model.safetensors", results=tmp_path, **options)
    exported = fishbench.export(row["run"], threshold=0.25, out=tmp_path / "out", results=tmp_path)
    assert exported["classes"] == ["fish"] and exported["measured"]["recall"] == row["recall"]
    assert len(exported["checks"]) == 2 and all(check["matched"] > 20 for check in exported["checks"].values())

    import onnxruntime

    images = torch.from_numpy(np.array(learned.frames.pixels(learned.samples[0])))[None].permute(0, 3, 1, 2) / 255
    images = torch.nn.functional.pad(images, (0, 0, 0, side - images.shape[2]), value=114 / 255).contiguous()
    boxes, scores, *_ = onnxruntime.InferenceSession(tmp_path / "out/model.onnx").run(None, {"images": images.numpy()})
    [(their_boxes, their_scores, *_)] = stock_detections(name, load_exported(exported, tmp_path / "out"), images)
    assert scores[0] == pytest.approx(float(their_scores[0]), abs=2e-3)
    assert boxes[0] == pytest.approx(their_boxes[0].numpy(), abs=0.5)


@pytest.mark.parametrize("case", CASES)
def test_bias_only_moves_only_what_it_may(case, small, tmp_path):
    name, device = case
    adapter, _ = for_training(find_model(name), ["a", "b", "c"], 64, 0, None)
    start = {key: each.contiguous().clone() for key, each in adapter.network.state_dict().items()}
    safetensors.torch.save_file(start, tmp_path / "start.safetensors")
    layers = tuple(f"{layer}." for layer in adapter.class_layers())
    fresh = for_training(find_model(name), ["fish"], 64, 0, None)[0].network.state_dict()

    ends = {}
    for update in ("bias", "bias-strict"):
        options = small | {"weights": tmp_path / "start.safetensors", "results": tmp_path, "device": device}
        row = fishbench.run(name, update=update, ood=0.4, **options)
        end = ends[update] = safetensors.torch.load_file(folder_of(tmp_path, row) / "model.safetensors")
        moved = {key for key in start if not key.startswith(layers) and not torch.equal(start[key], end[key])}
        assert len(moved) > 10 and all(key.endswith("bias") for key in moved)
        training = record_of(tmp_path, row)["training"]
        assert training["new_class_layers"] == adapter.class_layers()
        trains = {key for key in dict(adapter.network.named_parameters()) if key.endswith("bias")}
        trains |= {key for key in end if key.startswith(layers) and update == "bias"}
        assert training["trainable_parameters"] == sum(fresh[key].numel() for key in trains)
    # Both runs drew the same new class layers, and only the first may have trained their weights.
    weights = [key for key in start if key.startswith(layers) and key.endswith("weight")]
    assert any(not torch.equal(ends["bias"][key], ends["bias-strict"][key]) for key in weights)


@pytest.mark.parametrize("name", [*FAMILIES, "ssd-mobilenetv2"])
def test_new_class_layers_start_by_seeing_no_fish(name):
    adapter, _ = for_training(find_model(name), ["fish"], 64, 0, None)
    images = torch.from_numpy(np.stack([noise(key, (64, 64)) for key in "ab"])).permute(0, 3, 1, 2) / 255
    adapter.network.eval()
    with torch.no_grad():
        scores = torch.cat([each.scores for each in adapter.detect(images, Limits(1e-9, 0.7, 300))])
    assert 0 < scores.median() < 0.1


@pytest.mark.parametrize("spec", BUILT_IN, ids=lambda spec: spec.name)
def test_every_listed_model_builds_and_takes_a_step(spec):
    adapter, _ = for_training(spec, ["carp", "pike"], 64, 0, None)
    hardware = prepare_hardware(None, mixed_precision=True)
    images = hardware.as_input(torch.randint(0, 256, (2, 64, 64, 3), dtype=torch.uint8))
    target = Target(images.new_tensor([[8, 8, 48, 40]]), images.new_ones(1).long(), images.new_ones(64, 64).int())
    stepper = Stepper(adapter.network, lambda batch: adapter.loss(images, batch), spec.recipe, hardware)
    first = next(adapter.network.train().parameters())
    before = first.detach().clone()
    for _ in range(1 if hardware.dtype != torch.float16 else 12):  # the scaler skips steps until it finds its scale
        loss = sum(stepper.step([target, target], 0.001).values())
    assert 0 < loss < torch.inf and first.isfinite().all() and not torch.equal(first, before)
    assert adapter.count_classes(adapter.network.state_dict()) == 2
