"""One trial of the paper's Algorithm 1 on two classes, with autograd and torch's own optimiser."""

import math

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, softplus


def zero_layer(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def decayed(parameters: list[nn.Parameter], lr: float, decay: float) -> dict[str, object]:
    """This step size makes SGD's weight decay the proximal step, which is stable for any penalty."""
    return {"params": parameters, "lr": lr / (1 + lr * decay), "weight_decay": decay}


class L2(nn.Module):
    def __init__(self, width: int, beta: float, lr: float) -> None:
        super().__init__()
        self.layer = zero_layer(width, 2)
        self.groups = [decayed(list(self.parameters()), lr, 2 * beta)]

    def forward(self, x: torch.Tensor, y: torch.Tensor, noise: torch.Tensor) -> tuple[torch.Tensor, float]:
        return self.layer(x).gather(1, y[:, None])[:, 0], 0.0


class Vib(nn.Module):
    def __init__(self, width: int, beta: float, lr: float, latent: int = 4) -> None:
        super().__init__()
        self.beta, self.encoder, self.output = beta, zero_layer(width, 4 * latent), zero_layer(latent, 2)
        self.output.weight.data[:] = torch.tensor([1.0, -1.0]).repeat(latent // 2)
        self.groups = [
            {"params": list(self.encoder.parameters()), "lr": lr / (1 + 100 * lr * beta)},
            {"params": list(self.output.parameters()), "lr": lr},
        ]

    def forward(
        self, x: torch.Tensor, y: torch.Tensor, noise: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        mean, raw = torch.where(y[:, None] == 0, *self.encoder(x).chunk(2, 1)).chunk(2, 1)
        deviation = softplus(raw + math.log(math.e - 1))
        scores = self.output((mean + deviation * noise).relu()).gather(1, y[:, None])[:, 0]
        divergence = (mean.square() + deviation.square() - 1) / 2 - deviation.log()
        return scores, self.beta * divergence.sum(1).mean()


def train(
    kind: str,
    trial: dict[str, float],
    features: torch.Tensor,
    seen: torch.Tensor,
    labels: torch.Tensor,
    batches: torch.Tensor,
    noise: torch.Tensor,
) -> torch.Tensor:
    """The head's average weights. The adversary reads `seen`; `batches` and `noise` have a row a step."""
    head = zero_layer(features.shape[1], 1).to(features.device)
    adversary = {"l2": L2, "vib": Vib}[kind](seen.shape[1], trial["beta"], trial["lr"]).to(features.device)
    lr = 2 * trial["head_lr"]
    groups = [decayed([head.weight], lr, trial["decay"]), decayed([head.bias], lr, 0), *adversary.groups]
    optimizer = torch.optim.SGD(groups)
    average, top = torch.zeros_like(head.weight), round(trial["top_fraction"] * batches.shape[1])
    for step, (rows, draws) in enumerate(zip(batches, noise, strict=True), 1):
        y = labels[rows]
        losses = binary_cross_entropy_with_logits(head(features[rows])[:, 0], y.float(), reduction="none")
        scores, penalty = adversary(seen[rows], y, draws)
        weights, hardness = scores.sigmoid(), losses.detach()
        gain = ((hardness - hardness.topk(top + 1).values[-1]) * weights).mean() - penalty
        optimizer.zero_grad()
        ((weights / weights.sum()).detach() @ losses - gain).backward()
        optimizer.step()
        average.lerp_(head.weight.detach(), 1 / step)
    return average[0]
