"""Stage three: trains the whole network under a method's weights, and selects its epoch."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch

from brdro_pipe.cache.hdf5 import read_arrays
from brdro_pipe.cache.layout import CHECKPOINT, MODEL, RETRAINED_WEIGHTS, snapshot_path, weights_path
from brdro_pipe.cache.rows import TRAIN, VAL
from brdro_pipe.cache.snapshot import check_room
from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.launch import is_leader, world_size
from brdro_pipe.configs.settings import Settings
from brdro_pipe.stages.dumps import plain_result
from brdro_pipe.stages.evaluation.groups import training_groups
from brdro_pipe.stages.fitting import store_model
from brdro_pipe.stages.job import Job, Machine, Output
from brdro_pipe.stages.learning import Learner
from brdro_pipe.stages.methods.brdro.online import live_adversary
from brdro_pipe.stages.methods.problem import GroupsUsed, judged_groups
from brdro_pipe.stages.methods.registry import LIVE_ADVERSARIES, Live, find_method
from brdro_pipe.stages.methods.selection import choose
from brdro_pipe.stages.methods.weighter import Resampler, Weighter
from brdro_pipe.stages.posing import selection_groups
from brdro_pipe.stages.training import ranks
from brdro_pipe.stages.training.hardware import Hardware
from brdro_pipe.stages.training.inference import logits_of
from brdro_pipe.stages.training.loop import Training
from brdro_pipe.stages.training.networks.base import Network


@dataclass(frozen=True)
class Plan:
    source: Path  # the extraction's folder
    data_seed: int  # the extraction's, which decided splits and flipped labels
    snapshot: int  # the epoch that stage two used, or else the last
    method: str
    replay: bool  # the earlier result's fixed weights, rather than the method itself
    params: dict[str, float] = field(default_factory=dict)
    earlier: Path | None = None  # the folder of the method's result on the cache
    groups_used: GroupsUsed = "none"  # by that result


def prepare(plan: Plan, settings: Settings, machine: Machine, learner: Learner) -> Job:
    retraining = Retraining(plan, settings, Hardware.find(machine.device, machine.workers), learner)
    return Job(retraining.run, retraining.inputs, world_size() > 1)


class Retraining:
    def __init__(self, plan: Plan, settings: Settings, hardware: Hardware, learner: Learner) -> None:
        self.plan, self.settings, self.hardware = plan, settings, hardware
        self.data = learner.load(settings.model_copy(update={"seed": plan.data_seed}))
        self.rows = self.data.rows
        stored = read_arrays(plan.earlier / MODEL) if plan.earlier else {}
        self.arrays = {name: torch.from_numpy(array) for name, array in stored.items()}
        self.inputs: list[Path] = []
        self.groups_used = plan.groups_used
        self.network = self._starting_network(learner)
        self.feed = self.network.feed(self.data.inputs)
        self.weighter = self._weighter()
        self.network.to(hardware.device)
        self.val_groups = selection_groups(self.rows, settings)

    def run(self, folder: Path) -> Output:
        rows, network = self.rows, self.network
        with ranks.joined(self.hardware.device):
            # The best epoch's weights join each checkpoint, which stands twice while it is replaced.
            check_room(folder, 9 * sum(tensor.nbytes for tensor in network.state_dict().values()))
            seed = self.settings.seed
            training = Training(
                network, self.feed, rows.of(TRAIN), rows.labels, self.weighter, seed, self.hardware
            )
            training.run(folder / CHECKPOINT, lambda epoch: self._keep_if_best(epoch, training.kept))
            network.load_state_dict(training.kept["weights"])
            logits = np.zeros((len(rows), len(rows.class_names)), np.float32)
            others = np.flatnonzero(rows.split != VAL)
            logits[others] = logits_of(network, self.feed, others, self.hardware, "Scoring")
            logits[rows.of(VAL)] = training.kept["logits"].numpy()
        return self._store(folder, logits, training) if is_leader() else {}

    def _starting_network(self, learner: Learner) -> Network:
        plan, train = self.plan, self.settings.train
        if self.settings.retrain.start == "pretrained":
            network, self.inputs = learner.create(train, self.data, self.rows.of(TRAIN), self.settings.seed)
            return network
        network = learner.restore(plan.source, weights_path(plan.source, plan.snapshot))
        network.settings = train
        network.set_head(self.arrays["head_weight"], self.arrays["head_bias"])
        return network

    def _weighter(self) -> Weighter:
        rows, plan = self.rows, self.plan
        if plan.replay:
            if "weight" not in self.arrays:
                raise UserError(
                    f"{plan.method} left no row weights to replay.", f"Use --method {plan.method}."
                )
            return Resampler(self.arrays["weight"])
        method = None if plan.method in LIVE_ADVERSARIES else find_method(plan.method)
        groups = None
        if method and method.needs_groups == "training":
            groups, self.groups_used = training_groups(rows, rows.of(TRAIN)), "training"
        live = Live(
            labels=torch.from_numpy(rows.labels[rows.of(TRAIN)]),
            classes=len(rows.class_names),
            width=self.network.head.in_features,
            seed=self.settings.seed,
            params=plan.params,
            groups=None if groups is None else torch.from_numpy(groups),
            arrays=self.arrays,
        )
        if method is None:
            return live_adversary(LIVE_ADVERSARIES[plan.method], live)
        assert method.live
        return method.live(live)

    def _keep_if_best(self, epoch: int, kept: dict[str, Any]) -> dict[str, Any]:
        logits = torch.from_numpy(
            logits_of(self.network, self.feed, self.rows.of(VAL), self.hardware, "Validating")
        )
        rivals = torch.stack([logits, *([kept["logits"]] if kept else [])])
        labels, found = (
            torch.from_numpy(self.rows.labels[self.rows.of(VAL)]),
            judged_groups(self.arrays),
        )
        choice = choose(rivals, labels, self.val_groups, self.settings.selection, found)
        if choice.best == 0:
            weights = self.network.weights()
            weights["head.bias"] += choice.offsets[0]
            kept.update(
                epoch=epoch, weights=weights, logits=logits + choice.offsets[0], used=choice.groups_used
            )
        return choice.scores[0]

    def _store(self, folder: Path, logits: np.ndarray, training: Training) -> Output:
        plan, kept, head = self.plan, training.kept, self.network.head
        self.network.describe(folder)
        self.network.save_weights(folder / RETRAINED_WEIGHTS)
        found = {name: self.arrays[name] for name in self.arrays if name != "val_unseen_logits"}
        described = {
            "method": plan.method,
            "replayed": plan.replay,
            "trials": len(training.history),
            "params": plan.params | {"epoch": kept["epoch"]},
            "groups_used": max(self.groups_used, kept["used"], key=get_args(GroupsUsed).index),
            "select": self.settings.selection.select,
            "history": training.history,
            "plain": plain_result(snapshot_path(plan.source, plan.snapshot)),
        }
        arrays = found | {"head_weight": head.weight, "head_bias": head.bias}
        return described | store_model(folder, self.rows, logits, arrays, [])
