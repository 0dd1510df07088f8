"""`BRDROLoss` against cross-entropy in one plain loop: test accuracy at the last step, with no selection."""

from itertools import product

import numpy as np
import torch
from torch import nn

from brdro_pipe import BRDROLoss
from brdro_pipe.cache.rows import TEST, TRAIN
from brdro_pipe.configs.settings import DataSettings
from brdro_pipe.stages.data.load import load_data
from brdro_pipe.stages.data.types import Data, Images
from brdro_pipe.stages.evaluation.metrics import score

SEEDS, STEPS, BATCH = 5, 1200, 64
TASKS = {
    "tinted digits": DataSettings(dataset="digits"),
    "overlapping classes": DataSettings(dataset="synthetic", options={"noise_columns": 4}),
}
OPTIMIZERS = {
    "SGD, weight decay 0.01": lambda parameters: torch.optim.SGD(parameters, 0.1, weight_decay=0.01),
    "Adam, no decay": lambda parameters: torch.optim.Adam(parameters, 3e-3),
}


def accuracies(data: Data, optimizer_name: str, robust: bool, seed: int) -> list[float]:
    values = data.inputs.sources / 255 if isinstance(data.inputs, Images) else data.inputs.values
    rows, inputs = data.rows, torch.from_numpy(values).flatten(1).float()
    labels, train = torch.from_numpy(rows.labels), torch.from_numpy(rows.of(TRAIN))
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(inputs.shape[1], 32), nn.ReLU(), nn.Linear(32, 2))
    criterion = BRDROLoss(model[2]) if robust else nn.CrossEntropyLoss()
    optimizer = OPTIMIZERS[optimizer_name](model.parameters())
    for batch in train[torch.randint(len(train), (STEPS, BATCH))]:
        optimizer.zero_grad()
        criterion(model(inputs[batch]), labels[batch]).backward()
        optimizer.step()
    scores = score(rows, rows.of(TEST), model(inputs[rows.of(TEST)]).argmax(1).numpy())
    return [100 * scores["worst_group"], 100 * scores["average"]]


if __name__ == "__main__":
    print("| Task | Optimiser | Cross-entropy | `BRDROLoss` |\n|---|---|---|---|")
    for task, optimizer_name in product(TASKS, OPTIMIZERS):
        data, cells = load_data(TASKS[task], 0), []
        for robust in (False, True):
            worst, average = np.transpose([accuracies(data, optimizer_name, robust, s) for s in range(SEEDS)])
            cells.append(f"{worst.mean():.0f} ± {worst.std(ddof=1):.0f} ({average.mean():.0f})")
        print(f"| {task} | {optimizer_name} | {' | '.join(cells)} |")
