"""ERM: plain training, chosen by average validation accuracy, with no class offset."""

from brdro_pipe.configs.settings import Grid, SelectionSettings
from brdro_pipe.stages.methods.baselines._fixed import fit_fixed, unweighted
from brdro_pipe.stages.methods.basis import projected
from brdro_pipe.stages.methods.grids import expand, one_trial
from brdro_pipe.stages.methods.heads import PLAIN_DECAYS
from brdro_pipe.stages.methods.problem import Outcome, Problem
from brdro_pipe.stages.methods.registry import Live, Method
from brdro_pipe.stages.methods.selection import choose
from brdro_pipe.stages.methods.weighter import Weighter


def fit(problem: Problem, grid: Grid) -> Outcome:
    space, trials = projected(problem), expand({"decay": PLAIN_DECAYS}, grid)
    heads = fit_fixed(problem, trials, unweighted(problem))
    plain = SelectionSettings(select="average", offsets=False)
    scores = choose(heads.logits(space.val), problem.val_labels, problem.val_groups, plain).scores
    table = [trial | row | {"score": row["val_average"]} for trial, row in zip(trials, scores, strict=True)]
    best = max(range(len(table)), key=lambda position: table[position]["score"])
    return Outcome(space.basis.fold(heads.weight[best], heads.bias[best]), trials[best], "none", table)


def live(run: Live) -> Weighter:
    one_trial({}, run.params)
    return Weighter()


METHOD = Method(fit, live)
