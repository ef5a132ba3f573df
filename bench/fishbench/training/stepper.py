"""One optimisation step: mixed precision, clipping, weight averaging, and smaller parts when memory runs out."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from fishbench.console import stderr
from fishbench.training.hardware import Hardware, is_out_of_memory
from fishbench_adapters.spec import Recipe

Item = TypeVar("Item")

_MAX_AVERAGE_DECAY = 0.9999


class Stepper(Generic[Item]):
    def __init__(
        self,
        network: nn.Module,
        loss: Callable[[Sequence[Item]], dict[str, Tensor]],
        recipe: Recipe,
        hardware: Hardware,
    ) -> None:
        hardware.place(network)
        self.network = network
        self.average = copy.deepcopy(network).eval().requires_grad_(False)
        self.steps = 0
        self._loss = loss
        self._recipe = recipe
        self._hardware = hardware
        self._max_part: float = math.inf
        self._trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
        groups = [
            {"params": [each for each in self._trained if each.ndim > 1], "weight_decay": recipe.weight_decay},
            {"params": [each for each in self._trained if each.ndim <= 1], "weight_decay": 0.0},
        ]
        self._optimizer = (
            torch.optim.AdamW(groups, fused=True)
            if recipe.optimizer == "adamw"
            else torch.optim.SGD(groups, momentum=0.9, nesterov=True, fused=True)
        )
        self._scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.dtype == torch.float16)
        pairs = [
            *(
                pair
                for pair in zip(self.average.parameters(), network.parameters(), strict=True)
                if pair[1].requires_grad
            ),
            *_norm_statistics(self.average, network),
        ]
        self._averaged, self._live = map(list, zip(*pairs, strict=True))

    def step(self, batch: Sequence[Item], lr: float) -> dict[str, Tensor]:
        """Train on a batch and return its loss terms, without waiting for the device."""
        while (terms := self._try_backward(batch)) is None:
            torch.cuda.empty_cache()
            stderr.print(f"Out of memory: each batch now runs in parts of {self._max_part} images.")
        for group in self._optimizer.param_groups:
            group["lr"] = lr
        self._scaler.unscale_(self._optimizer)
        nn.utils.clip_grad_norm_(
            self._trained, self._recipe.max_gradient_norm, foreach=self._hardware.device.type != "mps"
        )
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()
        self.steps += 1
        # The average spans about the last tenth of the steps so far, which suits short and long runs alike.
        decay = min(self.steps / (self.steps + 9), _MAX_AVERAGE_DECAY)
        with torch.no_grad():
            torch._foreach_lerp_(self._averaged, self._live, 1 - decay)
        return terms

    def _try_backward(self, batch: Sequence[Item]) -> dict[str, Tensor] | None:
        """Accumulate the whole batch's gradient. None means that memory ran out and the parts were made smaller."""
        count = max(math.ceil(len(batch) / self._max_part), 1)
        totals: dict[str, Tensor] = {}
        try:
            for part in (batch[offset::count] for offset in range(count)):
                with self._hardware.autocast():
                    terms = {name: term * (len(part) / len(batch)) for name, term in self._loss(part).items()}
                self._scaler.scale(torch.stack(list(terms.values())).sum()).backward()
                totals = {name: term.detach() + totals.get(name, 0) for name, term in terms.items()}
        except RuntimeError as error:
            if not is_out_of_memory(error) or count == len(batch):
                raise
            self._max_part = math.ceil(len(batch) / count / 2)
            self._optimizer.zero_grad()
            return None
        return totals

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()} | {"steps": self.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            if state[name]:  # the scaler's is empty if the run began on hardware that needs none
                part.load_state_dict(state[name])
        self.steps = state["steps"]

    def _parts(self) -> dict[str, Any]:
        return {"network": self.network, "average": self.average, "optimizer": self._optimizer, "scaler": self._scaler}


def _norm_statistics(average: nn.Module, network: nn.Module) -> list[tuple[Tensor, Tensor]]:
    live = dict(network.named_buffers())
    return [
        (each, live[name]) for name, each in average.named_buffers() if name.endswith(("running_mean", "running_var"))
    ]
