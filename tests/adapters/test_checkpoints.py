import os
from functools import partial

import pytest
import torch
from torchvision.models import get_model

from fishbench import ModelError
from fishbench.training.starting import for_training, from_checkpoint
from fishbench_adapters.checkpoints import Checkpoint, read_checkpoint
from fishbench_adapters.models import find_model
from support.stock_models import save_as_published, stock_model


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("write", [torch.save, partial(torch.save, _use_new_zipfile_serialization=False)])
def test_code_in_a_checkpoint_is_refused_and_not_run(write, tmp_path):
    write({"model": {"weight": torch.ones(1)}, "extra": MakesFolder(tmp_path / "ran")}, tmp_path / "bad.pt")
    with pytest.raises(ModelError, match=r"bad\.pt: loading it would run \w+\.mkdir"):
        read_checkpoint(tmp_path / "bad.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["a.pt", "a.safetensors"])
@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>", b"PK\x03\x04 cut short"])
def test_a_damaged_checkpoint_is_named(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ModelError, match=name):
        read_checkpoint(tmp_path / name)


@pytest.mark.parametrize("key", [None, "model", "state_dict", "model_state_dict"])
def test_state_dicts_are_found_in_the_wrappers_people_use(key, tmp_path):
    state = {"module.layer.weight": torch.ones(2)}
    torch.save({key: state, "epoch": 3} if key else state, tmp_path / "a.pth")
    assert list(read_checkpoint(tmp_path / "a.pth").state) == ["layer.weight"]


def test_an_ultralytics_file_gives_its_weights_names_and_size(tmp_path):
    model = stock_model("yolov8n", 2)
    checkpoint = read_checkpoint(save_as_published("yolov8n", model, tmp_path / "best.pt", ["Carp", "pike"]))
    assert (list(checkpoint.state), checkpoint.classes, checkpoint.imgsz) == (
        list(model.state_dict()),
        ("Carp", "pike"),
        64,
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda state: state.pop("model.2.cv1.conv.weight"), "model.2.cv1.conv.weight"),
        (lambda state: state.update(surplus=torch.ones(1)), "surplus"),
        (lambda state: state.update({"model.0.bn.bias": torch.ones(3)}), "model.0.bn.bias"),
        (lambda state: state["model.0.bn.bias"].fill_(torch.nan), "not finite"),
        (lambda state: state.pop("model.22.cv3.0.2.weight"), "not a yolov8n checkpoint"),
    ],
)
def test_any_mismatch_beyond_the_class_layers_is_an_error(change, cause):
    state = stock_model("yolov8n", 80).state_dict()
    change(state)
    with pytest.raises(ModelError, match=cause):
        for_training(find_model("yolov8n"), ["fish"], 64, 0, Checkpoint("a.pt", state))


@pytest.mark.parametrize(("names", "kept"), [(("Carp", "pike"), True), (("pike", "carp"), False), (None, True)])
def test_class_layers_are_kept_only_for_the_same_classes(names, kept):
    state = stock_model("yolov8n", 2).state_dict()
    adapter, new = for_training(find_model("yolov8n"), ["carp", "pike"], 64, 1, Checkpoint("a.pt", state, names))
    key = "model.22.cv3.0.2.weight"
    assert (not new, torch.equal(adapter.network.state_dict()[key], state[key])) == (kept, kept)


def test_the_first_resnet_faster_rcnn_loads_as_well():
    state = get_model("fasterrcnn_resnet50_fpn", weights=None, weights_backbone=None, num_classes=2).state_dict()
    adapter = from_checkpoint(find_model("faster-rcnn"), Checkpoint("a.pth", state), 64)
    assert torch.equal(adapter.network.roi_heads.box_head.fc6.weight, state["roi_heads.box_head.fc6.weight"])
