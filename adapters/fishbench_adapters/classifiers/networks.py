"""A classifier as a frozen part, whose output can be cached, and a part that trains."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fishbench_adapters.backbones import IMAGENET_MEAN, IMAGENET_STD
from fishbench_adapters.checkpoints import State
from fishbench_adapters.classifiers import statistics
from fishbench_adapters.classifiers.models import ClassifierSpec
from fishbench_adapters.errors import ModelError

_DROPOUT = 0.5
_L2_PER_IMAGE = 10.0  # the penalty on the statistics' weights, against the summed loss


class Classifier(nn.Module):
    """`frozen` takes (B, H, W, 3) bytes. `trained` takes its output and gives a logit per output."""

    def __init__(
        self, spec: ClassifierSpec, class_of_output: Sequence[int], imgsz: int, frozen: int, *, pretrained: bool
    ) -> None:
        super().__init__()
        self.class_of_output = list(class_of_output)
        first: list[nn.Module]
        rest: list[nn.Module]
        if spec.architecture == "statistics":
            first, rest = [_Statistics()], [_Standardised(statistics.COUNT, len(class_of_output))]
        else:
            stages, pool, width = _stages(spec, imgsz, pretrained=pretrained)
            widths = [width, *spec.hidden]
            hidden = [each for pair in pairwise(widths) for each in (nn.Linear(*pair), nn.ReLU(), nn.Dropout(_DROPOUT))]
            first = [_Scaled(normalise=spec.normalise), *stages[:frozen]]
            rest = [*stages[frozen:], pool, *hidden, nn.Linear(widths[-1], len(class_of_output))]
        self.frozen = nn.Sequential(*first).eval().requires_grad_(False)
        self.trained = nn.Sequential(*rest)

    def probabilities(self, logits: Tensor) -> Tensor:
        """Per class, with every class equally likely beforehand, however many outputs it has."""
        members = nn.functional.one_hot(torch.tensor(self.class_of_output, device=logits.device)).float()
        shares = (logits.float().softmax(1)[:, :, None] * members / members.sum(0)).sum(1)
        return shares / shares.sum(1, keepdim=True)

    @property
    def needs_calibration(self) -> bool:
        return isinstance(self.trained[0], _Standardised)

    def calibrate(self, features: Tensor) -> None:
        self.trained[0].get_buffer("mean").copy_(features.mean(0))
        self.trained[0].get_buffer("spread").copy_(features.std(0, correction=0) + 1e-3)

    def penalty(self, images: int) -> Tensor | float:
        weights = self.trained[0].get_parameter("weight") if self.needs_calibration else None
        return 0.0 if weights is None else _L2_PER_IMAGE / images / 2 * weights.square().sum()


class _Statistics(nn.Module):
    def forward(self, pixels: Tensor) -> Tensor:
        rows = [statistics.image_statistics(each) for each in pixels.cpu().numpy()]
        return torch.from_numpy(np.stack(rows)).to(pixels.device)


class _Standardised(nn.Linear):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("spread", torch.ones(inputs))

    def forward(self, input: Tensor) -> Tensor:
        return super().forward((input - self.get_buffer("mean")) / self.get_buffer("spread"))


class _Scaled(nn.Module):
    def __init__(self, *, normalise: bool) -> None:
        super().__init__()
        self.normalise = normalise

    def forward(self, pixels: Tensor) -> Tensor:
        images = pixels / 255
        if self.normalise:
            images = (images - images.new_tensor(IMAGENET_MEAN)) / images.new_tensor(IMAGENET_STD)
        return images.permute(0, 3, 1, 2)


class _Tokens(nn.Module):
    def __init__(self, vit: Any) -> None:
        super().__init__()
        self.patches, self.class_token, self.positions = vit.patch_embed, vit.cls_token, vit.pos_embed

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([self.class_token.expand(len(images), -1, -1), self.patches(images)], 1) + self.positions


class _ClassToken(nn.Module):
    def forward(self, tokens: Tensor) -> Tensor:
        return tokens[:, 0]


def timm_network(spec: ClassifierSpec, imgsz: int, *, pretrained: bool) -> Any:
    import timm  # a second's import that the default model does not need

    network: Any = timm.create_model(spec.architecture)
    if pretrained:
        state = _download(spec.weights)
        network.load_state_dict(_from_transformers(state) if "vit.layernorm.weight" in state else state)
    if hasattr(network, "pos_embed"):
        network.set_input_size((imgsz, imgsz))
    return network


def _stages(spec: ClassifierSpec, imgsz: int, *, pretrained: bool) -> tuple[list[nn.Module], nn.Module, int]:
    """The parts that can be frozen, in order; the pooling after them; and its width."""
    net = timm_network(spec, imgsz, pretrained=pretrained)
    if hasattr(net, "pos_embed"):
        return [_Tokens(net), *net.blocks], nn.Sequential(_ClassToken(), net.norm), net.num_features
    if hasattr(net, "conv_stem"):
        stages = [nn.Sequential(net.conv_stem, net.bn1), *net.blocks, nn.Sequential(net.conv_head, net.bn2)]
    else:
        stem = nn.Sequential(net.conv1, net.bn1, net.act1, net.maxpool)
        stages = [stem, *net.layer1, *net.layer2, *net.layer3, *net.layer4]
    return stages, net.global_pool, net.num_features


def _download(repository: str) -> State:
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    try:
        return load_file(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # the hub client has no common base for its failures
        raise ModelError(
            f"Cannot download {repository} from Hugging Face ({type(error).__name__}). The default model needs none."
        ) from error


def _from_transformers(state: State) -> State:
    """Google's ViT under timm's names."""
    renamed = {"cls_token": state["vit.embeddings.cls_token"], "pos_embed": state["vit.embeddings.position_embeddings"]}
    outer = {"patch_embed.proj": "vit.embeddings.patch_embeddings.projection", "norm": "vit.layernorm"}
    inner = {
        "norm1": ["layernorm_before"],
        "attn.qkv": [f"attention.attention.{part}" for part in ("query", "key", "value")],
        "attn.proj": ["attention.output.dense"],
        "norm2": ["layernorm_after"],
        "mlp.fc1": ["intermediate.dense"],
        "mlp.fc2": ["output.dense"],
    }
    for kind in ("weight", "bias"):
        renamed |= {f"{new}.{kind}": state[f"{old}.{kind}"] for new, old in (outer | {"head": "classifier"}).items()}
        for block in range(12):
            for new, olds in inner.items():
                parts = [state[f"vit.encoder.layer.{block}.{old}.{kind}"] for old in olds]
                renamed[f"blocks.{block}.{new}.{kind}"] = torch.cat(parts)
    return renamed
