"""Algorithm 1's adversary as a loss, for a training loop of the user's own."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from brdro_pipe.configs.errors import UserError, unknown
from brdro_pipe.configs.settings import Kind
from brdro_pipe.stages.methods.brdro.online import live_adversary
from brdro_pipe.stages.methods.brdro.players import ADVERSARIES
from brdro_pipe.stages.methods.registry import Live
from brdro_pipe.stages.methods.weighter import Batch
from brdro_pipe.stages.training.final_layer import InputTap, class_logits


class BRDROLoss(nn.Module):
    """Cross-entropy under the weights of an adversary, which takes a step of its own at each call.

    The adversary reads the inputs of `final_layer` through a hook, and needs no optimiser. Its whole state
    is in `state_dict`. In eval mode or without gradients, this is the plain mean and nothing is learnt.
    `beta` prices its bitrate, `top_fraction` is the share of a batch that it aims at, and `lr` is its step.
    """

    weights: torch.Tensor | None = None  # of the last training batch's rows; they sum to 1

    def __init__(
        self,
        final_layer: nn.Linear,
        kind: Kind = "l2",
        beta: float | None = None,
        *,
        top_fraction: float | None = None,
        lr: float | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        if not isinstance(final_layer, nn.Linear):
            raise UserError(
                f"The final layer must be an nn.Linear, not {type(final_layer).__name__}.",
                "Give the layer that makes the logits, such as model.fc.",
            )
        if kind not in ADVERSARIES:
            raise unknown("adversary", kind, ADVERSARIES)
        given = {"beta": beta, "top_fraction": top_fraction, "lr": lr}
        live = Live(
            labels=torch.empty(0, dtype=torch.int64),
            classes=max(2, final_layer.out_features),
            width=final_layer.in_features,
            seed=seed,
            params={name: value for name, value in given.items() if value is not None},
            groups=None,
            arrays={},
        )
        self.weighter = live_adversary(kind, live)
        self._tap = InputTap()
        self._hook = final_layer.register_forward_hook(self._tap)

    def forward(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """`logits` [batch, classes] come from the final layer's latest call; `labels` [batch] are classes."""
        features = self._tap.take()
        if labels.numel() != len(logits):
            raise UserError("BRDROLoss takes one class for each row.", "Give no soft or one-hot labels.")
        labels = labels.flatten().long()
        with torch.autocast(logits.device.type, enabled=False):
            losses = cross_entropy(class_logits(logits.float()), labels, reduction="none")
            if not (self.training and torch.is_grad_enabled()):
                return losses.mean()
            if features is None or features.shape[:-1] != labels.shape:
                raise UserError(
                    "The final layer has not just made these logits, from one vector for each row.",
                    "Call the model once before each loss, and build the loss on that model's own layer.",
                )
            # A step that overflows in half precision is skipped by the scaler, and must leave no trace here.
            seen, inputs = (part.detach().float().nan_to_num(0, 0, 0) for part in (losses, features))
            batch = Batch(seen[None], labels, torch.arange(len(labels), device=labels.device), inputs)
            if next(self.buffers()).device != labels.device:
                self.to(labels.device)
            self.weights = weights = self.weighter(batch)[0]
            return weights @ losses

    def remove_hook(self) -> None:
        """Leaves the model as it was, to be pickled or scripted without this package."""
        self._hook.remove()
