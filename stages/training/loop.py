"""The one training loop, for stages one and three, on one device or many."""

import io
import math
import time
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from brdro_pipe.cache.atomic import write_bytes
from brdro_pipe.cache.fingerprint import digest_buffers
from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.launch import is_leader, world_size
from brdro_pipe.configs.settings import TrainSettings
from brdro_pipe.stages.methods.weighter import Batch, Weighter
from brdro_pipe.stages.progress import progress_bar, say
from brdro_pipe.stages.training import ranks
from brdro_pipe.stages.training.feeds import Feed, Tensors, derived_seed
from brdro_pipe.stages.training.hardware import Hardware
from brdro_pipe.stages.training.networks.base import Network
from brdro_pipe.stages.training.schedule import epoch_batches, make_optimizer, rate_factor

CHECKPOINT_SECONDS = 120
DIVERGENCE_STEPS = 100  # looking at the loss makes a GPU wait, so it is done rarely
DIGEST_LENGTH = 32


class Learners(nn.ModuleList):
    """The network, and any helper copies that the method trains beside it."""

    def forward(self, inputs: Tensors, bf16: bool, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The losses [batch, learners], and the first learner's features."""
        features, losses = [], []
        for network in self:
            assert isinstance(network, Network)
            with torch.autocast(labels.device.type, torch.bfloat16, enabled=bf16):
                features.append(network.features(inputs).float())
            losses.append(cross_entropy(network.head(features[-1]), labels, reduction="none"))
        return torch.stack(losses, dim=1), features[0].detach()


class Training:
    """Trains `network` on the rows at `positions`. Draws are seeded by step, so a resumed run is exact."""

    def __init__(
        self,
        network: Network,
        feed: Feed,
        positions: np.ndarray,
        labels: np.ndarray,
        weighter: Weighter,
        seed: int,
        hardware: Hardware,
    ) -> None:
        self.feed, self.positions, self.seed, self.hardware = feed, positions, seed, hardware
        self.settings: TrainSettings = network.settings
        self.bf16 = network.uses_bf16(hardware)
        self.labels = torch.from_numpy(labels[positions]).to(hardware.device)
        self.weighter = weighter.to(hardware.device)
        helpers = (deepcopy(network) for _ in range(1, weighter.learners_per_trial))
        self.learners = Learners([network.channels_last(), *helpers])
        self.optimizer = make_optimizer(self.learners, self.settings)
        self.step = 0
        self.loss_sum = torch.zeros((), device=hardware.device)
        self.history: list[dict[str, Any]] = []  # one entry for each finished epoch
        self.kept: dict[str, Any] = {}  # the caller's own tensors, saved with each checkpoint

    def run(self, checkpoint: Path, after_epoch: Callable[[int], dict[str, Any]]) -> None:
        """`after_epoch` gets the epoch's number, and returns what to add to its entry in `history`."""
        self._resume(checkpoint)
        model = ranks.parallel(self.learners)
        if self.settings.compile:
            model.compile()
        for epoch in range(len(self.history), self.settings.epochs):
            steps = self._train_epoch(model, epoch, checkpoint)
            entry = {"epoch": epoch + 1, "train_loss": self._finite_loss_sum() / steps}
            self.history.append(entry | after_epoch(epoch + 1))
            self.loss_sum.zero_()
            self._save(checkpoint)

    def _train_epoch(self, model: nn.Module, epoch: int, checkpoint: Path) -> int:
        draw = derived_seed(self.seed, epoch)
        lengths = None if self.feed.lengths is None else self.feed.lengths[self.positions]
        batches = epoch_batches(
            len(self.positions), self.settings.batch_size, self.weighter.sampling, lengths, draw
        )
        first = epoch * len(batches)
        remaining = batches[self.step - first :]
        shares = [self.positions[rows[ranks.own_share()]] for rows in remaining]
        # All the epoch's positions go to the device in one copy.
        on_device = (
            torch.from_numpy(np.concatenate(batches))
            .to(self.hardware.device)
            .split([len(b) for b in batches])
        )
        model.train()
        saved = time.monotonic()
        with progress_bar(f"Epoch {epoch + 1} of {self.settings.epochs}") as report:
            for inputs in self.feed.batches(shares, self.hardware, draw):
                factor = rate_factor(self.settings, self.step, len(batches))
                self._train_step(model, inputs, on_device[self.step - first], self.settings.lr * factor)
                report(self.step - first, len(batches))
                if self.step % DIVERGENCE_STEPS == 0:
                    self._finite_loss_sum()
                if time.monotonic() - saved > CHECKPOINT_SECONDS:
                    self._save(checkpoint)
                    saved = time.monotonic()
        return len(batches)

    def _train_step(self, model: nn.Module, inputs: Tensors, rows: torch.Tensor, rate: float) -> None:
        device = self.hardware.device
        generator = (
            torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
        )
        generator.manual_seed(derived_seed(self.seed, self.step, ranks.own_share().start))
        labels = self.labels[rows]
        losses, features = model(inputs, self.bf16, labels[ranks.own_share()])
        # Every process weights the whole batch, so the method's state is the same in each.
        all_losses = ranks.gathered(losses.detach(), len(rows)).T
        weights = self.weighter(Batch(all_losses, labels, rows, ranks.gathered(features, len(rows))))
        # DDP averages gradients, and these weights are meant to be summed.
        (world_size() * (weights.T[ranks.own_share()] * losses).sum()).backward()
        if self.settings.clip:
            for learner in self.learners:
                nn.utils.clip_grad_norm_(learner.parameters(), self.settings.clip)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.loss_sum += all_losses[0].mean()
        self.step += 1

    def _finite_loss_sum(self) -> float:
        if math.isfinite(total := float(self.loss_sum)):
            return total
        raise UserError(
            f"Training diverged: the loss was infinite or NaN by step {self.step}, "
            f"with a learning rate of {self.settings.lr:g} in {'bf16' if self.bf16 else 'fp32'}.",
            "Lower --lr, or set `clip` in a --config file.",
        )

    def _stateful(self) -> dict[str, Any]:
        return {"learners": self.learners, "optimizer": self.optimizer, "weighter": self.weighter}

    def _save(self, checkpoint: Path) -> None:
        if not is_leader():
            return
        self._finite_loss_sum()
        state = {name: part.state_dict() for name, part in self._stateful().items()}
        state["progress"] = [self.step, self.loss_sum, self.history, self.kept]
        buffer = io.BytesIO()
        torch.save(state, buffer)
        # torch notices no altered byte, so the file ends with its own digest.
        buffer.write(digest_buffers([buffer.getvalue()]).encode())
        write_bytes(checkpoint, buffer.getbuffer())

    def _resume(self, checkpoint: Path) -> None:
        if not checkpoint.exists():
            return
        content = checkpoint.read_bytes()
        content, digest = content[:-DIGEST_LENGTH], content[-DIGEST_LENGTH:]
        if digest_buffers([content]).encode() != digest:
            say(f"{checkpoint} is damaged, so training starts again.")
            return
        state = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        for name, part in self._stateful().items():
            part.load_state_dict(state[name])
        self.step, loss_sum, self.history, self.kept = state["progress"]
        self.loss_sum.copy_(loss_sum)
        say(f"Resuming from step {self.step}.")
