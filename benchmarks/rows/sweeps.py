"""Stage two. Times leave out Python's imports, on both sides."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from joblib.externals.loky import get_reusable_executor
from torch.nn.functional import cosine_similarity

import brdro_pipe
from benchmarks.measuring import fastest, isolated, worst_group
from benchmarks.plain import heads as plain_heads
from benchmarks.plain import online as plain_online
from benchmarks.plain.peer import run_xrm
from benchmarks.rows.comparison import Bench, Comparison
from brdro_pipe.cache.rows import TRAIN
from brdro_pipe.configs.settings import Kind
from brdro_pipe.stages.methods.basis import fit_basis
from brdro_pipe.stages.methods.brdro import players
from brdro_pipe.stages.methods.brdro.online import COMPONENTS
from brdro_pipe.stages.methods.grids import columns, expand
from brdro_pipe.stages.methods.heads import DECAYS, fit_heads
from brdro_pipe.stages.methods.minibatch import batches, descend
from brdro_pipe.stages.methods.problem import Features
from brdro_pipe.stages.training.hardware import fast_products, find_device

ONLINE_GRID = {
    "beta": np.geomspace(1e-4, 1, 8).tolist(),
    "lr": [0.3, 3.0],
    "top_fraction": [0.04, 0.15],
    "decay": [0.003, 0.03],
    "head_lr": [2.0],
}
ONLINE_STEPS = 200
HEADS = 100
XRM_SEEDS = range(5)
POINTS = 2.0  # of worst-group accuracy: about one standard error on Waterbirds' smallest test group


def online(bench: Bench) -> Iterator[Comparison]:
    rows, labels = _training_rows(bench)
    targets: dict[Kind, int] = {"l2": 30, "vib": 15}
    for kind, target in targets.items():
        ours, our_heads, draws = _stacked(kind, rows, labels)
        theirs, their_heads = isolated(_one_at_a_time, kind, [part.cpu() for part in draws], bench.device)
        likeness = cosine_similarity(our_heads.cpu(), their_heads).min()
        yield Comparison(
            f"{len(our_heads)} online trials, {kind}",
            "one at a time in plain torch",
            ours,
            theirs,
            target,
            f"least cosine between a trial's two heads {likeness:.5f}",
            bool(likeness > 0.99),
        )


def betas(bench: Bench) -> Iterator[Comparison]:
    _import(bench)
    for solver in ("rounds", "online"):
        (few, low), (many, high) = (
            _uncached(bench, partial(brdro_pipe.adversary, solver=solver, beta=f"0.01:1:{count}"), repeats)
            for count, repeats in [(2, 2), (64, 1)]
        )
        agreement = f"test worst group {high:.1f} against {low:.1f}"
        yield Comparison(
            f"64 values of β, {solver}", "2 values", many, few, 1 / 8, agreement, high > low - POINTS
        )


def heads(bench: Bench) -> Iterator[Comparison]:
    rows, labels = _training_rows(bench)
    # Each head upweights its own tenth of the rows.
    generator = torch.Generator().manual_seed(0)
    chosen, factors = torch.rand(HEADS, len(rows), generator=generator) < 0.1, torch.linspace(2, 50, HEADS)
    weights, decays = torch.where(chosen, factors[:, None], 1).to(rows), np.resize(DECAYS[:5], HEADS)
    arrays = [*(part.cpu().numpy() for part in (rows, labels, weights)), decays]
    with fast_products():
        ours, fitted = fastest(lambda: fit_heads(rows, labels, 2, weights, decays.tolist()), 5)
    theirs, their_heads = isolated(_with_scikit_learn, arrays)
    our_heads = torch.cat([fitted.weight, fitted.bias[:, :, None]], 2).diff(dim=1)[:, 0].cpu().numpy()
    excess = _objectives(our_heads, *arrays) / _objectives(their_heads, *arrays) - 1
    agreement = f"our objective is {excess.min():+.3%} to {excess.max():+.3%} of theirs"
    yield Comparison(
        f"{HEADS} reweighted heads",
        "scikit-learn on every core",
        ours,
        theirs,
        20,
        agreement,
        excess.max() < 1e-3,
    )


def against_xrm(bench: Bench) -> Iterator[Comparison]:
    """Nobody gets group labels. A seed moves XRM by five points, so both sides are means over several."""
    _import(bench)
    runs = [isolated(run_xrm, bench.xrm, bench.features, bench.device, seed) for seed in XRM_SEEDS]
    theirs, their_worst = np.mean(runs, 0)
    for work, command, target in [
        ("`head --method xrm`", partial(brdro_pipe.head, "xrm"), 5),
        ("the default l2 sweep", partial(brdro_pipe.adversary), 10),
    ]:
        runs = [_uncached(bench, partial(command, select="no-groups", seed=seed), 2) for seed in XRM_SEEDS]
        ours, worst = np.mean(runs, 0)
        agreement = f"test worst group {worst:.1f} against {their_worst:.1f}"
        yield Comparison(
            work, "XRM's `quick_run`", ours, theirs, target, agreement, worst > their_worst - POINTS
        )


def _import(bench: Bench) -> None:
    brdro_pipe.import_features(bench.features, workdir=bench.scratch, device=bench.device)


def _uncached(bench: Bench, command: Callable[..., dict[str, Any]], repeats: int) -> tuple[float, float]:
    """The least seconds, and the test worst group."""
    times = []
    for _ in range(repeats):
        reply = command(workdir=bench.scratch, device=bench.device)
        brdro_pipe.clean([reply["results"][0]["id"]], workdir=bench.scratch, remove=True)
        times.append(reply["seconds"])
    return min(times), worst_group(reply)


def _training_rows(bench: Bench) -> tuple[torch.Tensor, torch.Tensor]:
    """Standardised principal components, which both sides get ready-made, and the labels."""
    _import(bench)
    snapshot, device = brdro_pipe.load_snapshot(workdir=bench.scratch), find_device(bench.device)
    positions = snapshot.rows.of(TRAIN)
    features = Features(snapshot.features, positions)
    return fit_basis(features, device).project(features), torch.from_numpy(
        snapshot.rows.labels[positions]
    ).to(device)


@fast_products()
def _stacked(
    kind: Kind, rows: torch.Tensor, labels: torch.Tensor
) -> tuple[float, torch.Tensor, list[torch.Tensor]]:
    """The seconds and the heads; and the inputs and random draws, so that the baseline meets the same."""
    settings, seen = columns(expand(ONLINE_GRID, {}), rows.device), rows[:, :COMPONENTS]
    gain = players.FEATURE_LENGTH / float(seen.norm() / len(seen) ** 0.5)

    def sweep() -> torch.Tensor:
        adversary = players.ADVERSARIES[kind](settings, 2, seen.shape[1], 0).to(rows.device)
        adversary.gain, adversary.columns = gain, slice(COMPONENTS)
        [fitted] = descend(rows, labels, 2, adversary, settings, [ONLINE_STEPS], 0)
        return fitted.weight.diff(dim=1)[:, 0]

    order = torch.stack(list(islice(batches(len(rows), None, 0, torch.device("cpu")), ONLINE_STEPS)))
    places = (order + players.NOISE_STRIDE * torch.arange(1, ONLINE_STEPS + 1)[:, None]) % players.NOISE_ROWS
    noise = players.VibAdversary(settings, 2, 1, 0).noise.T[places]
    return *fastest(sweep, 5), [rows, seen * gain, labels, order, noise]


def _one_at_a_time(kind: Kind, inputs: list[torch.Tensor], device: str) -> tuple[float, torch.Tensor]:
    trials, inputs = expand(ONLINE_GRID, {}), [part.to(device) for part in inputs]
    plain_online.train(kind, trials[0], *inputs)
    return fastest(lambda: torch.stack([plain_online.train(kind, trial, *inputs) for trial in trials]).cpu())


def _with_scikit_learn(arrays: list[np.ndarray]) -> tuple[float, np.ndarray]:
    # The first run also starts joblib's processes.
    timed = fastest(lambda: plain_heads.fit_all(*arrays), 3)
    get_reusable_executor().shutdown()  # or this process would wait minutes for them
    return timed


def _objectives(
    heads: np.ndarray, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray, decays: np.ndarray
) -> np.ndarray:
    slopes, biases = heads[:, :-1].astype(np.float64), heads[:, -1:]
    losses = np.logaddexp(0, (slopes @ rows.T + biases) * (1 - 2 * labels))
    return np.average(losses, axis=1, weights=weights) + decays / 2 * np.square(slopes).sum(1)
