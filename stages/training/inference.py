"""Runs a network over many rows, as fast as it goes."""

from collections.abc import Callable, Iterator
from copy import deepcopy

import numpy as np
import torch
from torch import nn

from brdro_pipe.configs.errors import UserError
from brdro_pipe.stages.progress import progress_bar
from brdro_pipe.stages.training import ranks
from brdro_pipe.stages.training.feeds import Feed, Tensors
from brdro_pipe.stages.training.hardware import Hardware, fast_products
from brdro_pipe.stages.training.networks.base import Network

WINDOW = 8192  # rows that are held at once, and sorted by length among themselves


def feature_blocks(
    network: Network, feed: Feed, positions: np.ndarray, hardware: Hardware, title: str
) -> Iterator[np.ndarray]:
    """The features of those rows in order, in eval mode and without augmentation."""
    bf16, features = network.uses_bf16(hardware), frozen_features(network, hardware)
    windows = [positions[start : start + WINDOW] for start in range(0, len(positions), WINDOW)]
    plans = [_plan(window, feed, network.inference_rows(hardware))[ranks.own_share()] for window in windows]
    batches = feed.batches(
        [window[part] for window, plan in zip(windows, plans, strict=True) for part in plan], hardware
    )
    done, total = 0, sum(len(part) for plan in plans for part in plan)
    with progress_bar(title) as report:
        for window, plan in zip(windows, plans, strict=True):
            parts = [torch.zeros(0, network.head.in_features, device=hardware.device)]
            for part in plan:
                parts.append(features(next(batches)))
                done += len(part)
                report(done, total)
            block = parts[0].new_zeros(len(window), network.head.in_features)
            block[np.concatenate([np.zeros(0, int), *plan])] = torch.cat(parts)
            if not ranks.summed(block).isfinite().all():
                remedy = (
                    'Set precision = "fp32", or lower --lr.' if bf16 else "Lower --lr, or check the weights."
                )
                raise UserError("The network's features overflowed to infinity or NaN.", remedy)
            yield block.cpu().numpy()


def logits_of(
    network: Network, feed: Feed, positions: np.ndarray, hardware: Hardware, title: str
) -> np.ndarray:
    weight, bias = (parameter.detach().cpu() for parameter in (network.head.weight, network.head.bias))
    blocks = feature_blocks(network, feed, positions, hardware, title)
    return torch.cat([torch.addmm(bias, torch.from_numpy(block), weight.T) for block in blocks]).numpy()


def _plan(window: np.ndarray, feed: Feed, size: int) -> list[np.ndarray]:
    """Batches of offsets into the window. Rows of like length go together, to spare padding."""
    if feed.lengths is None:
        return [np.arange(start, min(start + size, len(window))) for start in range(0, len(window), size)]
    order = np.argsort(-feed.lengths[window], kind="stable")
    plan = []
    while len(order):
        # For text, `size` counts tokens.
        rows = max(1, size // max(1, feed.lengths[window[order[0]]]))
        plan.append(order[:rows])
        order = order[rows:]
    return plan


def frozen_features(network: Network, hardware: Hardware) -> Callable[[Tensors], torch.Tensor]:
    """From a batch to its float32 features, through a copy of the network that is made for inference."""
    bf16 = network.uses_bf16(hardware)
    ranks.share_buffers(network)
    frozen = deepcopy(network).eval().requires_grad_(False)
    frozen.fold_batch_norm()
    if bf16:
        # Cast once; autocast would cast these weights again for every batch.
        for module in frozen.body.modules():
            if isinstance(module, nn.Linear | nn.Conv2d):
                module.bfloat16()
    frozen.channels_last()

    def features(batch: Tensors) -> torch.Tensor:
        with (
            torch.no_grad(),
            torch.autocast(hardware.device.type, torch.bfloat16, enabled=bf16),
            fast_products(),
        ):
            return frozen.features(batch).float()

    return features
