"""The stages as functions. Each returns what its command prints with `--json`.

Any setting may be given by its bare name, such as `epochs=2`, over a `config` file. A stage's own module is
imported only once there is work to do, so that a repeat returns at once.
"""

from brdro_pipe.steps.one import extract, import_features
from brdro_pipe.steps.three import retrain
from brdro_pipe.steps.two import adversary, head
from brdro_pipe.steps.whole import run

__all__ = ["adversary", "extract", "head", "import_features", "retrain", "run"]
