"""Find the groups that a classifier fails on, and repair it with Bitrate-Constrained DRO."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from brdro_pipe.applying import evaluate, export, predict
    from brdro_pipe.configs.errors import UserError
    from brdro_pipe.experiment.command import run_experiment
    from brdro_pipe.loading import load_repaired, load_result, load_snapshot
    from brdro_pipe.reporting import report
    from brdro_pipe.stages.api.classifier import BRDROClassifier
    from brdro_pipe.stages.api.learner import Learner
    from brdro_pipe.stages.api.loss import BRDROLoss
    from brdro_pipe.steps import adversary, extract, head, import_features, retrain, run
    from brdro_pipe.upkeep import clean, status

# Names are imported on first use, so that the command line starts without torch.
_MODULES = {
    "applying": ["evaluate", "export", "predict"],
    "configs.errors": ["UserError"],
    "experiment.command": ["run_experiment"],
    "loading": ["load_repaired", "load_result", "load_snapshot"],
    "stages.api.classifier": ["BRDROClassifier"],
    "stages.api.learner": ["Learner"],
    "stages.api.loss": ["BRDROLoss"],
    "reporting": ["report"],
    "steps": ["adversary", "extract", "head", "import_features", "retrain", "run"],
    "upkeep": ["clean", "status"],
}
__all__ = [
    "BRDROClassifier",
    "BRDROLoss",
    "Learner",
    "UserError",
    "adversary",
    "clean",
    "evaluate",
    "export",
    "extract",
    "head",
    "import_features",
    "load_repaired",
    "load_result",
    "load_snapshot",
    "predict",
    "report",
    "retrain",
    "run",
    "run_experiment",
    "status",
]


def __dir__() -> list[str]:
    return __all__


def _load(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if not TYPE_CHECKING:  # or type checkers would accept any name
    __getattr__ = _load
