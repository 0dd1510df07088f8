"""Tunes each trial's class offsets on validation rows, and scores it there."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from brdro_pipe.configs.settings import SelectionSettings
from brdro_pipe.stages.evaluation.groups import Groups
from brdro_pipe.stages.methods.problem import GroupsUsed

BLUR = 0.06  # a row this near the boundary, in units of the logits' spread, counts as partly right
SOFTNESS = 0.01  # groups this near the worst count too
PRIOR_ROWS = 2  # each group is scored as if it also had this many rows of typical accuracy
OFFSET_COST = 0.002
OFFSET_STEPS = 16
RIVALS = 3


@dataclass(frozen=True)
class Verdicts:
    """One entry a trial."""

    offsets: torch.Tensor  # [trials, classes]
    spread: torch.Tensor  # of the logits
    average: torch.Tensor
    worst: torch.Tensor
    score: torch.Tensor

    @classmethod
    def joined(cls, parts: list["Verdicts"]) -> "Verdicts":
        return cls(
            *(torch.cat(field) for field in zip(*(vars(part).values() for part in parts), strict=True))
        )

    def table(self) -> list[dict[str, float]]:
        rows = torch.stack([self.average, self.worst, self.score], 1).tolist()
        return [dict(zip(("val_average", "val_worst_group", "score"), row, strict=True)) for row in rows]


class Judge:
    """Scores trials by a smoothed worst-group accuracy, which a few lucky rows move little."""

    def __init__(
        self,
        labels: torch.Tensor,
        classes: int,
        groups: Groups | None,
        settings: SelectionSettings,
        found_groups: torch.Tensor | None = None,
    ) -> None:
        self.labels, self.classes, self.tunes = labels, classes, settings.offsets
        self.groups_used: GroupsUsed = "none"
        self.worst_share = 0.0 if settings.select == "average" else 1.0
        if groups is not None and groups.members.nnz and settings.select != "no-groups":
            ids, rows = (torch.from_numpy(part).long().to(labels.device) for part in groups.members.nonzero())
            # The paper's rule for a fraction p of group labels: p * worst group + (1 - p) * average.
            self.worst_share *= settings.group_fraction
            self.groups_used = "selection" if self.worst_share else "none"
        else:
            ids = labels if found_groups is None else found_groups
            rows = torch.arange(len(labels), device=labels.device)
        _, ids, self.sizes = ids.unique(return_inverse=True, return_counts=True)
        self.ids, self.rows = ids, rows

    def __call__(self, logits: torch.Tensor) -> Verdicts:
        """Judges logits [trials, rows, classes]."""
        logits = (
            logits.float().permute(2, 1, 0).contiguous()
        )  # trials last, where sums over rows are quickest
        centred = logits - logits.mean(1, keepdim=True)
        spread = 2 * (centred - centred.mean(0)).square().mean((0, 1)).sqrt()
        spread = torch.where(spread > 1e-6, spread, 1)
        own = self.labels[None, :, None].expand(1, -1, logits.shape[2])
        others = logits.scatter(0, own, -torch.inf)
        rival_logits, rivals = others.topk(min(RIVALS, max(1, self.classes - 1)), dim=0)
        margins = (logits.gather(0, own) - rival_logits) / spread

        def smooth_score(offsets: torch.Tensor) -> torch.Tensor:
            theirs = offsets.gather(0, rivals.flatten(0, 1)).view_as(margins)
            moved = (margins - theirs).amin(0) + offsets.index_select(0, self.labels)
            return self._score((moved / BLUR).clamp(-20, 20).sigmoid())

        offsets = spread.new_zeros(self.classes, len(spread))
        if self.tunes:
            offsets = _climb(lambda at: smooth_score(at) - OFFSET_COST * at.square().mean(0), offsets)
        right = ((logits + (offsets * spread)[:, None]).max(0).indices == self.labels[:, None]).float()
        worst = (self._sums(right) / self.sizes[:, None]).amin(0)
        return Verdicts((offsets * spread).T, spread, right.mean(0), worst, smooth_score(offsets))

    def _sums(self, right: torch.Tensor) -> torch.Tensor:
        return right.new_zeros(len(self.sizes), right.shape[1]).index_add(0, self.ids, right[self.rows])

    def _score(self, right: torch.Tensor) -> torch.Tensor:
        average = right.mean(0)
        accuracy = (self._sums(right) + PRIOR_ROWS * average) / (self.sizes[:, None] + PRIOR_ROWS)
        worst = -SOFTNESS * (-accuracy / SOFTNESS).logsumexp(0)
        return self.worst_share * worst + (1 - self.worst_share) * average


def _climb(score: Callable[[torch.Tensor], torch.Tensor], start: torch.Tensor) -> torch.Tensor:
    """Follows the slope's sign, halving a coordinate's step each time that it turns."""
    point, step, last = start, torch.full_like(start, 0.1), torch.zeros_like(start)
    with torch.enable_grad():
        for _ in range(OFFSET_STEPS):
            probe = point.detach().requires_grad_()
            sign = torch.autograd.grad(score(probe).sum(), probe)[0].sign()
            step = torch.where(sign * last < 0, step / 2, step)
            point, last = point + step * sign, sign
    return point
