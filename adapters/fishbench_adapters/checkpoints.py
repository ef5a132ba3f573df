"""Reading the weights in a checkpoint without running any of its code."""

import json
import pickle
import pickletools
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import torch
from torch import Tensor

from fishbench_adapters.errors import ModelError

State = Mapping[str, Tensor]

# What the libraries pickle around their tensors. None of it is imported: each name is bound to an inert stand-in.
_ALLOWED = re.compile(
    r"(torch\.nn\.modules|ultralytics\.(nn|utils|yolo\.utils|models\.utils)|mmengine\.(logging|config))(\.\w+)*\.[A-Z_v]\w*"
    r"|numpy\.(dtype|ndarray|_?core\.multiarray\.(_reconstruct|scalar))"
    r"|pathlib\.(_local\.)?\w*Path|argparse\.Namespace|builtins\.getattr"
)
_WRAPPER_KEYS = ("ema", "model", "state_dict", "model_state_dict")


@dataclass(frozen=True)
class Checkpoint:
    file: Path
    state: State
    classes: tuple[str, ...] | None = None  # where the file names them
    imgsz: int | None = None


class _StandIn:
    """Takes the place of a pickled object, keeping its attributes and none of its behaviour."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        if isinstance(state, dict):
            vars(self).update(state)


def read_checkpoint(file: Path) -> Checkpoint:
    try:
        return _read_safetensors(file) if file.suffix.lower() == ".safetensors" else _read_pickle(file)
    except ModelError:
        raise
    except Exception as error:  # a damaged pickle can fail in any way
        if isinstance(error, pickle.UnpicklingError) and (code := re.search(r"GLOBAL (\S+)", str(error))):
            raise ModelError(f"{file}: loading it would run {code[1]}. Save its state dict alone.") from error
        raise ModelError(f"{file}: not a usable checkpoint ({type(error).__name__}). Save or get it again.") from error


def _read_safetensors(file: Path) -> Checkpoint:
    with safetensors.safe_open(file, "pt") as stored:
        notes = json.loads((stored.metadata() or {}).get("fishbench", "{}"))
        state = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
    return Checkpoint(file, state, tuple(notes["classes"]) if notes else None, notes.get("imgsz"))


def _read_pickle(file: Path) -> Checkpoint:
    stand_ins = [(_StandIn, name) for name in _named_globals(file) if _ALLOWED.fullmatch(name)]
    with torch.serialization.safe_globals([*stand_ins]):
        stored = torch.load(file, map_location="cpu", weights_only=True)

    extras = stored if isinstance(stored, dict) else {}
    model = next((extras[key] for key in _WRAPPER_KEYS if isinstance(extras.get(key), dict | _StandIn)), stored)
    tensors = _tensors(model, "") if isinstance(model, _StandIn) else model.items()
    # Training on several GPUs, or compiled, leaves a prefix on every name.
    state = {re.sub(r"^(module\.|_orig_mod\.)+", "", name): each for name, each in tensors if isinstance(each, Tensor)}
    if not state:
        raise ModelError(f"{file}: holds no model weights. Give the checkpoint that training saved.")
    names = getattr(model, "names", None) or extras.get("meta", {}).get("dataset_meta", {}).get("classes")
    if isinstance(names, dict):
        names = [names[number] for number in sorted(names)]
    imgsz = (extras.get("train_args") or {}).get("imgsz")
    return Checkpoint(file, state, tuple(map(str, names)) if names else None, imgsz if isinstance(imgsz, int) else None)


def _named_globals(file: Path) -> Iterable[str]:
    if zipfile.is_zipfile(file):
        return torch.serialization.get_unsafe_globals_in_checkpoint(file)
    # mmdet publishes in torch's older format: three small pickles, then the checkpoint's own.
    with file.open("rb") as stream:
        names = [name for _ in range(4) for code, name, _ in pickletools.genops(stream) if code.name == "GLOBAL"]
    return {str(name).replace(" ", ".").replace("__builtin__", "builtins") for name in names}


def _tensors(module: Any, prefix: str) -> Iterator[tuple[str, Tensor]]:
    """What `state_dict` would return, had the module been real."""
    transient = getattr(module, "_non_persistent_buffers_set", ())
    for name, tensor in (module._parameters | module._buffers).items():
        if tensor is not None and name not in transient:
            yield prefix + name, tensor.detach()
    for name, child in module._modules.items():
        if child is not None:
            yield from _tensors(child, f"{prefix}{name}.")
