"""Tunes each trial's class offsets on validation rows, and scores it there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch.nn.functional import hardtanh

from brdro_pipe.configs.settings import SelectionSettings
from brdro_pipe.stages.evaluation.groups import Groups
from brdro_pipe.stages.methods.grouped import Grouped, Members
from brdro_pipe.stages.methods.problem import GroupsUsed

# The next two are for groups of one row. They fade as the smallest group grows, and its luck with it.
BLUR = 0.55  # a row this near the boundary, in units of the logits' spread, counts as partly right
OFFSET_COST = 10.0  # the price of each class's squared offset
OFFSET_STEPS = 16
RIVALS = 3  # the wrong classes that an offset is likely to bring to the top
STEADY_ROWS = 25  # a known group of this size is believed as much as the found ones

# Groups that a method inferred: their share of the score, and an id for each validation row.
FoundGroups = tuple[float, torch.Tensor]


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
    """Scores trials by a smoothed worst-group accuracy, which a few lucky rows move little.

    Where attributes are missing it goes by `found`, and by the worst class for the share that is left.
    """

    def __init__(
        self,
        labels: torch.Tensor,
        classes: int,
        groups: Groups | None,
        settings: SelectionSettings,
        found: Sequence[FoundGroups] = (),
    ) -> None:
        self.labels, self.classes, self.tunes = labels, classes, settings.offsets
        self.groups_used: GroupsUsed = "none"
        self.by_average = settings.select == "average"
        # The worst group that is reported is the last grouping's: the known groups, or else the classes.
        groupings = [Members.of_each_row(ids) for ids in (*(ids for _, ids in found), labels)]
        shares = [share for share, _ in found]
        shares.append(1 - sum(shares))
        if groups is not None and groups.members.nnz and settings.select != "no-groups":
            known = Members(
                *(torch.from_numpy(part).long().to(labels.device) for part in groups.members.nonzero())
            )
            # The rest stand in for the rows without attributes, the more as the known groups are small.
            fewest = int(Grouped([known], len(labels)).fewest)
            lent = (1 - len(known.rows.unique()) / len(labels)) * STEADY_ROWS / (STEADY_ROWS + fewest)
            groupings = [*groupings, known] if lent else [known]
            shares = [*(lent * share for share in shares), 1 - lent] if lent else [1]
            self.groups_used = "none" if self.by_average else "selection"
        self.grouped = Grouped(groupings, len(labels))
        self.shares = torch.tensor(shares, dtype=torch.float32, device=labels.device)
        scarcity = float((self.shares / self.grouped.fewest).sum())
        self.luck = scarcity**0.5  # twice a score's standard error, at most
        self.blur, self.offset_cost = BLUR * scarcity ** (1 / 3), OFFSET_COST * scarcity

    def __call__(self, logits: torch.Tensor) -> Verdicts:
        """Judges logits [trials, rows, classes]."""
        # Trials go last, where sums over rows are quickest.
        logits = logits.float().permute(2, 1, 0).contiguous()
        centred = logits - logits.mean(1, keepdim=True)
        spread = 2 * (centred - centred.mean(0)).square().mean((0, 1)).sqrt()
        spread = torch.where(spread > 1e-6, spread, 1)
        own = self.labels[None, :, None].expand(1, -1, logits.shape[2])
        others = logits.scatter(0, own, -torch.inf)
        rival_logits, rivals = others.topk(min(RIVALS, max(1, self.classes - 1)), dim=0)
        margins = (logits.gather(0, own) - rival_logits) / spread

        def smooth_score(offsets: torch.Tensor) -> torch.Tensor:
            if self.classes == 2:  # the rival is known, which spares a slow gather
                moved = margins[0] + (offsets - offsets.flip(0)).index_select(0, self.labels)
            else:
                theirs = offsets.gather(0, rivals.flatten(0, 1)).view_as(margins)
                moved = (margins - theirs).amin(0) + offsets.index_select(0, self.labels)
            # `hardtanh` is a clamp whose slope takes one pass.
            return self._score(hardtanh(moved / self.blur, -20, 20).sigmoid_())

        offsets = spread.new_zeros(self.classes, len(spread))
        if self.tunes:
            offsets = _climb(lambda at: smooth_score(at) - self.offset_cost * at.square().sum(0), offsets)
        right = ((logits + (offsets * spread)[:, None]).max(0).indices == self.labels[:, None]).float()
        worst = self.grouped.worst(right)[-1]
        return Verdicts((offsets * spread).T, spread, right.mean(0), worst, smooth_score(offsets))

    def _score(self, right: torch.Tensor) -> torch.Tensor:
        if self.by_average:
            return right.mean(0)
        return self.shares @ self.grouped.soft_worst(right)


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
