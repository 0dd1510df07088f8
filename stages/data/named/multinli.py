"""MultiNLI (Williams et al.) as Sagawa et al. group it: by whether the hypothesis holds a negation."""

import pickle
import string
from pathlib import Path

import numpy as np
import pandas as pd

from brdro_pipe.cache.rows import Rows
from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.settings import DataSettings
from brdro_pipe.stages.data.categories import positions_in
from brdro_pipe.stages.data.locate import Layout, find_folder, locate
from brdro_pipe.stages.data.schema import make_schema
from brdro_pipe.stages.data.splits import make_split
from brdro_pipe.stages.data.tables import reading
from brdro_pipe.stages.data.types import Data, Inputs, Texts, Tokens

CLASSES = ["contradiction", "entailment", "neutral"]
NEGATIONS = frozenset(["no", "never", "nobody", "nothing"])
SENTENCES = ["sentence1", "sentence2"]
METADATA = "data/metadata_random.csv"
TEXT_FILES = [f"multinli_1.0_{part}.jsonl" for part in ("train", "dev_matched", "dev_mismatched")]
TOKEN_FILES = [
    f"glue_data/MNLI/cached_{part}_bert-base-uncased_128_{task}"
    for part, task in [("train", "mnli"), ("dev", "mnli"), ("dev", "mnli-mm")]
]
TOKEN_FIELDS = {"input_ids": "input_ids", "attention_mask": "input_mask", "token_type_ids": "segment_ids"}

TEXT = Layout(["multinli/data", "multinli_1.0", "multinli", "data"], TEXT_FILES)
TOKENS = Layout(
    ["multinli"], [METADATA, *TOKEN_FILES], "or, in place of glue_data/: data/multinli_1.0_*.jsonl"
)
URLS = {
    METADATA: "https://raw.githubusercontent.com/kohpangwei/group_DRO/f7eae929bf4f9b3c381fae6b1b53ab4c6c911a0e"
    "/dataset_metadata/multinli/metadata_random.csv",
    "glue_data/MNLI/": "https://nlp.stanford.edu/data/dro/multinli_bert_features.tar.gz",
}
REMEDY = "Fetch MultiNLI's files again."


class _Example:
    """Stands in for the class that the token files name, so that loading them runs no code."""


def load(settings: DataSettings, seed: int) -> Data:
    """Raw text is preferred, since any backbone can read it."""
    if folder := find_folder(settings, TEXT):
        return _from_text(folder)
    folder = locate(settings, TOKENS, URLS, "https://github.com/kohpangwei/group_DRO")
    metadata = _read_metadata(folder / METADATA)
    tokens, labels = _read_tokens([folder / name for name in TOKEN_FILES])
    _check_agreement(labels, metadata, folder)
    note = (
        f"Read from {folder}, as tokens that only BERT's uncased vocabulary fits, with the published splits."
    )
    return _data(metadata, tokens, [folder / name for name in TOKENS.tables], note)


def has_negation(sentence: str) -> bool:
    words = sentence.lower().translate(str.maketrans("", "", string.punctuation)).split(" ")
    return not NEGATIONS.isdisjoint(words)


def _from_text(folder: Path) -> Data:
    files = [folder / name for name in TEXT_FILES]
    pairs = pd.concat([_read_pairs(path) for path in files], ignore_index=True)
    pairs["gold_label"] = positions_in(pairs["gold_label"], CLASSES)
    if (published := folder / Path(METADATA).name).is_file():
        metadata = _read_metadata(published)
        pairs = pairs.reindex(metadata.index)  # its index skips the pairs with no agreed label
        _check_agreement(pairs["gold_label"].to_numpy(), metadata, folder)
        files, splits = [*files, published], "the published splits"
    else:
        pairs = pairs[pairs["gold_label"] >= 0]
        metadata = pairs.assign(
            sentence2_has_negation=pairs["sentence2"].map(has_negation),
            split=make_split(pairs["gold_label"].to_numpy(), seed=0, val=0.2, test=0.3),
        )
        splits = f"a new 50/20/30 split: the published one needs {published.name} there"
    texts = Texts([pairs[name].tolist() for name in SENTENCES])
    return _data(metadata, texts, files, f"Read from {folder}, as text, with {splits}.")


def _read_pairs(path: Path) -> pd.DataFrame:
    # In pieces, because the parse trees beside the sentences take gigabytes.
    with reading(path, REMEDY), pd.read_json(path, lines=True, dtype=False, chunksize=20_000) as pieces:
        return pd.concat(piece[["gold_label", *SENTENCES]] for piece in pieces)


def _read_metadata(path: Path) -> pd.DataFrame:
    with reading(path, REMEDY):
        return pd.read_csv(path, index_col=0)[["gold_label", "sentence2_has_negation", "split"]]


def _read_tokens(paths: list[Path]) -> tuple[Tokens, np.ndarray]:
    import torch

    parts: dict[str, list[np.ndarray]] = {field: [] for field in [*TOKEN_FIELDS.values(), "label_id"]}
    for path in paths:
        try:
            with torch.serialization.safe_globals([(_Example, "utils_glue.InputFeatures")]):
                examples = torch.load(path, weights_only=True)
            for field, arrays in parts.items():
                arrays.append(np.array([getattr(example, field) for example in examples], np.int32))
        except (
            pickle.UnpicklingError,
            EOFError,
            RuntimeError,
            AttributeError,
            LookupError,
            ValueError,
        ) as error:
            raise UserError(f"{path} is damaged, or holds something other than tokens.", REMEDY) from error
    joined = {field: np.concatenate(arrays) for field, arrays in parts.items()}
    return Tokens({name: joined[field] for name, field in TOKEN_FIELDS.items()}), joined["label_id"]


def _check_agreement(labels: np.ndarray, metadata: pd.DataFrame, folder: Path) -> None:
    if not np.array_equal(labels, metadata["gold_label"]):
        raise UserError(f"The pairs in {folder} do not have the labels that its metadata lists.", REMEDY)


def _data(metadata: pd.DataFrame, inputs: Inputs, files: list[Path], note: str) -> Data:
    rows = Rows(
        ids=metadata.index.to_numpy().astype(str),
        labels=metadata["gold_label"].to_numpy(np.int64, copy=True),
        split=metadata["split"].to_numpy(np.int8),
        attributes=metadata[["sentence2_has_negation"]].to_numpy(np.int32),
        class_names=CLASSES,
        attribute_values={"negation": ["no", "yes"]},
    )
    return Data(rows, inputs, files, [note], make_schema("text", "gold_label", ["negation"], text=SENTENCES))
