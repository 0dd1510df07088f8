"""Every setting, typed. A `--config` file has one table for each field of `Settings`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Share = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Kind = Literal["vib", "l2", "l1", "kernel"]
Precision = Literal["auto", "fp32", "bf16"]
# Values that replace a method's default grid, by parameter name.
Grid = dict[str, list[float]]


class Section(BaseModel):
    # Validators are built on first use, which keeps `status` and `--help` quick.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class DataSettings(Section):
    """Where the rows come from: a named data set, or the user's table or folder."""

    dataset: str | None = None
    root: Path | None = None
    download: bool = False
    options: dict[str, float] = {}  # of a generated data set, such as its number of rows
    data: Path | None = None
    label: str | None = None
    attributes: list[str] = []
    text: Annotated[list[str], Field(max_length=2)] = []
    image: str | None = None
    split: str | None = None
    exclude: list[str] = []
    label_noise: Share = 0.0


class TrainSettings(Section):
    """How a full network is built and trained, in stages one and three."""

    backbone: str = "mlp"
    pretrained: bool = True
    epochs: Annotated[int, Field(ge=0)] = 5
    batch_size: Count | None = None  # None follows the number of training rows
    optimizer: Literal["sgd", "adam", "adamw"] = "adamw"
    lr: Positive = 1e-3
    weight_decay: Annotated[float, Field(ge=0)] = 1e-4
    momentum: Share = 0.9
    schedule: Literal["constant", "cosine", "linear", "exponential"] = "constant"
    lr_decay: Annotated[float, Field(gt=0, le=1)] = 0.96  # each epoch, when exponential
    clip: Positive | None = None
    precision: Precision = "auto"
    compile: bool = False  # pays only in long runs: compiling takes a minute or more
    hidden: list[Count] = [128, 64]  # the widths of `mlp`
    augment: bool = False
    # The images' preprocessing; the backbone's own where none is given.
    image_size: Count | None = None
    precrop: Count | None = None  # centre crop, before resizing
    resize: Count | None = None  # to a square, before the centre crop to `image_size`
    max_tokens: Count | None = None


class ExtractSettings(Section):
    dump_every: Count = 1
    holdout: Share = 0.0


class SelectionSettings(Section):
    """How validation rows choose among trials and epochs."""

    select: Literal["worst-group", "average", "no-groups"] = "worst-group"
    group_fraction: Annotated[float, Field(ge=0, le=1)] = 1.0  # of validation rows, that keep attributes
    offsets: bool = True


class AdversarySettings(Section):
    kind: Kind = "l2"
    solver: Literal["rounds", "online", "ftrl"] = "rounds"
    beta: list[Positive] | None = None
    grid: Grid = {}


class RetrainSettings(Section):
    # `repaired` is stage one's network under stage two's head, and the default when weights are replayed.
    start: Literal["pretrained", "repaired"] | None = None
    lr_factor: Positive | None = None  # scales `lr`; by default 0.1 from `repaired`, and otherwise 1


class Settings(Section):
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    data: DataSettings = Field(default_factory=DataSettings)
    train: TrainSettings = Field(default_factory=TrainSettings)
    extract: ExtractSettings = Field(default_factory=ExtractSettings)
    selection: SelectionSettings = Field(default_factory=SelectionSettings)
    adversary: AdversarySettings = Field(default_factory=AdversarySettings)
    retrain: RetrainSettings = Field(default_factory=RetrainSettings)
    methods: dict[str, Grid] = {}  # by method name
