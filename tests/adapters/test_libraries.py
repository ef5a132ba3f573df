"""The adapters against the libraries that they wrap."""

import hashlib
import inspect
import subprocess
import sys
import time
from dataclasses import replace
from importlib.resources import files
from itertools import count

import pytest
import safetensors.torch
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torchvision.models import get_model_weights
from torchvision.ops import MultiScaleRoIAlign

import fishbench
from fishbench.training.starting import for_training, from_checkpoint
from fishbench_adapters import models
from fishbench_adapters.adapter import Limits, Target
from fishbench_adapters.backbones import IMAGENET_MEAN, IMAGENET_STD, timm_model
from fishbench_adapters.checkpoints import Checkpoint
from fishbench_adapters.deformable_attention import LookupAttention
from fishbench_adapters.models import BUILT_IN, find_model
from fishbench_adapters.roi_pooling import LookupRoIAlign
from fishbench_adapters.ultralytics_library import MSDeformAttn
from support.commands import folder_of, record_of
from support.stock_models import CAP, FAMILIES, FLOOR, NMS_IOU, save_as_published, stock_detections, stock_model


def trains_while_fitting(norm, inputs):
    norm.train(norm.momentum == 1)


def lively(name, model, images):
    """Untrained networks fade to a constant. Fit the normalisation to `images`, so that the scores vary."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
            module.register_forward_pre_hook(trains_while_fitting)
    stock_detections(name, model, images)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 0.1
            module.running_var.clamp_(min=0.1)
    return model


@pytest.mark.parametrize("name", [*FAMILIES, "faster-rcnn"])
def test_detections_equal_the_librarys_own(name):
    torch.manual_seed(0)
    images = nn.functional.interpolate(torch.rand(2, 3, 20, 20), size=320, mode="bilinear")
    model = stock_model(name, 2)
    if name == "faster-rcnn":
        model.rpn._post_nms_top_n["testing"] = 50  # its box head is slow
    lively(name, model, images)
    spec = find_model(name)
    adapter = from_checkpoint(spec, Checkpoint(None, model.state_dict()), 320)
    if name == "faster-rcnn":
        adapter.network.rpn._post_nms_top_n["testing"] = 50
    adapter.network.eval()
    limits = Limits(FLOOR, NMS_IOU, CAP, spec.masks)
    with torch.no_grad():
        ours = adapter.detect(images, limits)
        adapter.fuse()
        fused = adapter.detect(images, limits)

    for found, quick, (boxes, scores, labels, masks) in zip(
        ours, fused, stock_detections(name, model, images), strict=True
    ):
        assert len(scores.unique()) > 5
        torch.testing.assert_close(found.scores, scores, atol=1e-5, rtol=1e-4)
        torch.testing.assert_close(quick.scores[:5], scores[:5], atol=1e-4, rtol=0.01)
        # Scores that tie may come in either order.
        ours_rows, theirs_rows = (
            torch.cat([b, 1000 * c[:, None]], 1).double()
            for b, c in ((found.boxes_xyxy, found.labels), (boxes, labels))
        )
        assert torch.cdist(ours_rows, theirs_rows).min(1).values.max() < 0.02
        if masks is not None:
            upsampled = nn.functional.interpolate(found.mask_logits[None], 320, mode="bilinear")[0] > 0
            assert masks.any() and (upsampled & masks.bool()).sum() > 0.999 * masks.sum()


@pytest.mark.parametrize("name", [*FAMILIES, "faster-rcnn"])
def test_pretrained_weights_are_downloaded_and_keep_all_but_the_class_layers(
    name, mirror, monkeypatch, small, tmp_path
):
    spec = find_model(name)
    model = stock_model(name, 90 if "pytorch.org" in spec.weights_url else 80)
    published = save_as_published(name, model, mirror.file_for(spec.weights_url))
    options = small | {"results": tmp_path / "results", "update": "bias-strict"}
    if spec.weights_checksum:
        with pytest.raises(fishbench.ModelError, match=r"not the published.*--weights none"):
            fishbench.run(name, **options)
        ours = replace(spec, weights_checksum=f"sha256:{hashlib.sha256(published.read_bytes()).hexdigest()[:8]}")
        monkeypatch.setattr(models, "BUILT_IN", (ours,))
    if name == "faster-rcnn":  # its thousand regions an image take long to score
        monkeypatch.setattr("torchvision.models.detection.rpn.RegionProposalNetwork.post_nms_top_n", lambda self: 10)

    row = fishbench.run(name, **options)
    assert (row["status"], row["weights"]) == ("done", "pretrained")
    layers = tuple(record_of(tmp_path / "results", row)["training"]["new_class_layers"])
    trained = safetensors.torch.load_file(folder_of(tmp_path / "results", row) / "model.safetensors")
    kept = {
        key: each for key, each in model.state_dict().items() if key.endswith("weight") and not key.startswith(layers)
    }
    assert layers and len(kept) > 50
    for key, tensor in kept.items():
        assert torch.equal(trained[key], tensor.half().float() if "ultralytics" in spec.weights_url else tensor), key


def test_weight_addresses_are_the_ones_the_libraries_hold():
    from fishbench_adapters import ultralytics_library  # noqa: F401 - imports it safely

    downloads = sys.modules["ultralytics.utils.downloads"]
    release = inspect.signature(downloads.attempt_download_asset).parameters["release"].default
    listed = (files("mmdet") / ".mim/configs/rtmdet/metafile.yml").read_text()
    for spec in filter(lambda spec: spec.weights_url, BUILT_IN):
        file = spec.weights_url.rpartition("/")[2]
        if spec.family == "RTMDet":
            assert f"Weights: {spec.weights_url}\n" in listed
        elif spec.family in ("SSDLite", "Faster R-CNN"):
            builder = spec.variant if "rcnn" in spec.name else "ssdlite320_mobilenet_v3_large"
            assert spec.weights_url == get_model_weights(builder).DEFAULT.url
        else:
            assert file in downloads.GITHUB_ASSETS_NAMES
            assert (
                spec.weights_url
                == f"https://github.com/{downloads.GITHUB_ASSETS_REPO}/releases/download/{release}/{file}"
            )
            continue
        assert spec.weights_checksum == f"sha256:{file.removesuffix('.pth').rpartition('-')[2]}"


def normalised(pixels, mean, std):
    return (pixels - torch.tensor(mean)[:, None, None]) / torch.tensor(std)[:, None, None]


@pytest.mark.parametrize("spec", [spec for spec in BUILT_IN if spec.backbone], ids=lambda spec: spec.name)
@torch.no_grad()
def test_a_backbone_gives_the_same_features_as_in_timm(spec):
    adapter, _ = for_training(spec, ["fish"], 128, 0, None)
    network = adapter.network.eval()
    images = nn.functional.interpolate(torch.rand(4, 3, 16, 16), size=128, mode="bilinear")
    if spec.family == "RT-DETR":  # timm's own network with random weights, which spares a large download
        donor = timm.create_model(spec.backbone)
        torch.optim.swa_utils.update_bn([normalised(images, IMAGENET_MEAN, IMAGENET_STD)], donor)
        adapter.load_backbone(donor.eval())
        ours, padding = network.model[: len(network.yaml["backbone"])](images), 0.0
    else:
        adapter.load_backbone(donor := timm_model(spec.backbone))
        given = normalised(images, network.transform.image_mean, network.transform.image_std)
        is_ssd = spec.family == "SSDLite"
        ours = network.backbone.features(given) if is_ssd else [*network.backbone.body(given).values()][-1]
        padding = 0.5 if is_ssd else None
    if padding is not None:  # zero padding is another colour under another normalisation
        next(module for module in donor.modules() if isinstance(module, nn.Conv2d)).padding = (0, 0)
        images = nn.functional.pad(images, (1, 1, 1, 1), value=padding)
    theirs = donor.forward_features(normalised(images, IMAGENET_MEAN, IMAGENET_STD))
    assert theirs.std() > 0.05 and (ours - theirs).norm() < 0.005 * theirs.norm()


@given(st.integers(0, 1000), st.lists(st.integers(0, 6), min_size=2, max_size=2))
def test_region_pooling_equals_torchvisions(seed, counts):
    torch.manual_seed(seed)
    maps = {str(level): torch.randn(2, 3, 128 >> level, 192 >> level, requires_grad=True) for level in range(4)}
    corners = [
        torch.rand(count, 2, 2).mul(torch.tensor([800, 550])).sub(12).sort(1).values.flatten(1) for count in counts
    ]
    results = []
    for kind in (MultiScaleRoIAlign, LookupRoIAlign):
        pooled = kind(list(maps), 7, 2)(maps, corners, [(512, 768)] * 2)
        results.append(
            (pooled, torch.autograd.grad(pooled.square().sum(), list(maps.values()), materialize_grads=True))
        )
    torch.testing.assert_close(*results, atol=2e-3, rtol=1e-3)


@given(st.integers(0, 1000), st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6)), min_size=3, max_size=3))
def test_deformable_attention_equals_ultralytics(seed, shapes):
    torch.manual_seed(seed)
    layer = MSDeformAttn(16, n_levels=3, n_heads=2)
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=0.3)
    query, value = torch.randn(2, 5, 16), torch.randn(2, sum(height * width for height, width in shapes), 16)
    inputs = [each.requires_grad_() for each in (query, torch.rand(2, 5, 1, 4), value)]
    results = []
    for layer.__class__ in (MSDeformAttn, LookupAttention):
        output = layer(*inputs, shapes)
        results.append((output, torch.autograd.grad(output.square().sum(), [*inputs, *layer.parameters()])))
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


def test_nms_has_no_time_limit(monkeypatch):
    adapter, _ = for_training(find_model("yolov8n"), ["fish"], 64, 0, None)
    adapter.network.eval()
    clock = count(step=1000.0)
    monkeypatch.setattr(time, "time", lambda: next(clock))
    with torch.no_grad():
        assert all(len(each.scores) for each in adapter.detect(torch.rand(4, 3, 64, 64), Limits(0.001, 0.7, 300)))


@pytest.mark.parametrize("name", FAMILIES)
def test_losses_and_boxes_are_float32_under_half_precision(name):
    adapter, _ = for_training(find_model(name), ["fish"], 64, 0, None)
    images = torch.rand(2, 3, 64, 64)
    target = Target(torch.tensor([[8.0, 8, 48, 40]]), torch.zeros(1).long(), torch.ones(64, 64).int())
    with torch.autocast("cpu", torch.bfloat16), torch.no_grad():
        adapter.network.train()
        terms = adapter.loss(images, [target, target])
        for module in adapter.network.eval().modules():
            module.training = isinstance(module, nn.BatchNorm2d)  # or an untrained network's output is constant
        boxes = adapter.detect(images, Limits(1e-9, 0.7, 300))[0].boxes_xyxy
        assert torch.is_autocast_enabled("cpu")
    assert all(term.dtype == torch.float32 and term.isfinite() for term in terms.values())
    assert (boxes != boxes.bfloat16().float()).any()


@pytest.mark.parametrize("name", ["ssd-mobilenet", "ssd-mobilenetv2"])
@pytest.mark.parametrize("batch", [1, 4])
def test_ssd_trains_five_images_at_any_batch(name, batch, small, tmp_path):
    assert fishbench.run(name, weights="none", results=tmp_path, **small | {"batch": batch})["status"] == "done"


_SIDE_EFFECTS = """
import os, socket, sys, torch, PIL.Image
def refuse(event, arguments):
    installs = event == "subprocess.Popen" and "pip" in str(arguments[1])
    if installs or event in ("socket.connect", "socket.getaddrinfo"):
        os._exit(3)
sys.addaudithook(refuse)
before = torch.save, torch.load, PIL.Image.open, os.environ.get("OMP_NUM_THREADS")
import fishbench
fishbench.run("yolov8n", weights="none", data=sys.argv[1], ood_test=[], epochs=1, imgsz=64, results=sys.argv[2])
assert before == (torch.save, torch.load, PIL.Image.open, os.environ.get("OMP_NUM_THREADS"))
"""


def test_ultralytics_leaves_the_process_the_home_and_the_network_alone(small, tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    (tmp_path / "yolov8n.yaml").write_text("backbone: not the real one")
    subprocess.run([sys.executable, "-c", _SIDE_EFFECTS, small["data"], tmp_path / "results"], check=True, cwd=tmp_path)
    assert not [path for path in home.rglob("*") if "ultralytics" in str(path).lower()]


def test_the_installed_opencv_needs_no_display():
    import cv2

    gui = next(line for line in cv2.getBuildInformation().splitlines() if line.strip().startswith("GUI:"))
    assert sys.platform != "linux" or gui.split()[-1] == "NONE"
