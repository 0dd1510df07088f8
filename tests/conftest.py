"""Invented miniatures of the published data sets, in their real layouts and with their awkward rows."""

import json
import sys
from itertools import product
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
from PIL import Image

IDENTITIES = ["male", "female", "LGBTQ", "christian", "muslim", "other_religions", "black", "white"]
ABUSES = ["severe_toxicity", "obscene", "threat", "insult", "identity_attack", "sexual_explicit"]
AWKWARD_COMMENTS = ["NA", "", "null", 'He wrote:\n"so, what?"', "naïve 🙂", "long " * 700]
# The special tokens have BERT's own numbers, so that MultiNLI's token files fit.
VOCABULARY = [
    "[PAD]",
    *map(str, range(99)),
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    "you",
    "fool",
    "thanks",
    "rain",
]


@pytest.fixture(scope="session")
def miniatures(tmp_path_factory):
    """A root with every data set that lives on disk. MultiNLI has tokens here, and text under `raw/`."""
    root = tmp_path_factory.mktemp("miniatures")
    _waterbirds(root / "waterbirds_v1.0")
    _celeba(root / "celebA_v1.0")
    _civilcomments(root / "civilcomments_v1.0")
    _fmow(root / "fmow_v1.1")
    _camelyon17(root / "camelyon17_v1.0")
    _multinli(root / "multinli", root / "raw" / "multinli" / "data")
    return root


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """The folder of an untrained text model, which runs offline and at once."""
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    folder = tmp_path_factory.mktemp("tiny-bert")
    config = BertConfig(
        vocab_size=128, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16
    )
    torch.manual_seed(0)
    BertModel(config).save_pretrained(folder)
    BertTokenizer(vocab={word: code for code, word in enumerate(VOCABULARY)}).save_pretrained(folder)
    return folder


def _paint(path, row, label, size=(24, 20)):
    """The red channel holds the row's number, and the green one its class."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, (row, 200 * (label % 2), 90)).save(path)


def _skewed_cases():
    """Split, label and attribute. The attribute follows the label in training only."""
    counts = np.array([[[9, 3], [2, 6]], [[2, 3], [2, 1]], [[4, 3], [2, 3]]])
    return [case for case in np.ndindex(counts.shape) for _ in range(counts[case])]


def _waterbirds(folder):
    table = pd.DataFrame(_skewed_cases(), columns=["split", "y", "place"]).sample(frac=1, random_state=0)
    table["img_filename"] = [f"00{y}.Bird/Bird_{row}.jpg" for row, y in enumerate(table["y"])]
    for row, (name, y) in enumerate(zip(table["img_filename"], table["y"], strict=True)):
        _paint(folder / name, row, y, (40, 30) if row % 2 else (28, 36))
    table.to_csv(folder / "metadata.csv", index_label="img_id")


def _celeba(folder):
    split, blond, male = np.array(_skewed_cases()).T
    names = pd.Index([f"{row + 1:06}.jpg" for row in range(len(split))], name="image_id")
    for row, name in enumerate(names):
        _paint(folder / "img_align_celeba" / name, row, blond[row], (178, 218))
    table = pd.DataFrame(np.random.default_rng(0).choice([-1, 1], (len(names), 38)), names).add_prefix(
        "Trait_"
    )
    table.insert(9, "Blond_Hair", 2 * blond - 1)
    table.insert(20, "Male", 2 * male - 1)
    table.to_csv(folder / "list_attr_celeba.csv")
    pd.DataFrame({"partition": split}, names).to_csv(folder / "list_eval_partition.csv")


def _civilcomments(folder):
    def comment(text, split, toxic, mentioned):
        # A score of exactly one half counts.
        scores = {name: 0.5 if name in mentioned else 0.49 for name in IDENTITIES} | dict.fromkeys(ABUSES, 0)
        own = {"comment_text": text, "split": split, "toxicity": 0.5 if toxic else 0.49}
        return own | scores | {"identity_any": int(bool(mentioned))}

    mentions = [[], *([name] for name in IDENTITIES), IDENTITIES[:3], IDENTITIES[2:]]
    comments = [comment(text, "train", False, []) for text in AWKWARD_COMMENTS] + [
        comment(f"{'you fool' if toxic else 'thanks'} {' '.join(mentioned)}", split, toxic, mentioned)
        for mentioned, toxic, split in product(mentions, [False, True], ["test", "train", "val"])
    ]
    folder.mkdir()
    pd.DataFrame(comments).to_csv(folder / "all_data_with_identities.csv")


def _fmow(folder):
    regions = {"PER": "Americas", "GHA": "Africa", "LAO": "Asia", "ATA": ""}
    # Sequestered rows come first, so that file numbers differ from wilds' row numbers.
    years = {
        "seq": [2015],
        "train": [2002, 2012, 2013],
        "val": [2012, 2013, 2016],
        "test": [2012, 2015, 2016],
    }
    cases = [
        (split, year, code)
        for split in years
        for year in years[split]
        for code in ["PER", "GHA", "LAO", "XX-"]
    ]
    records = []
    for row, (split, year, code) in enumerate(cases):
        _paint(folder / "images" / f"rgb_img_{row}.png", row, row % 3)
        time = f"{year}-01-01T00:00:00Z" if row % 4 else f"{year}-12-31T23:59:59.250Z"
        records.append((split, ["airport", "port", "zoo"][row % 3], code, time))
    columns = ["split", "category", "country_code", "timestamp"]
    pd.DataFrame(records, columns=columns).to_csv(folder / "rgb_metadata.csv", index=False)
    pd.DataFrame(regions.items(), columns=["alpha-3", "region"]).to_csv(folder / "country_code_mapping.csv")


def _camelyon17(folder):
    records = []
    for row, (center, slide, tumor, split) in enumerate(product(range(5), [0, 7], [0, 1], [0, 1, 0])):
        patient, stem = f"{center:03}", f"patient_{center:03}_node_{slide}"
        _paint(folder / "patches" / stem / f"patch_{stem}_x_{row}_y_64.png", row, tumor)
        records.append((patient, slide, row, 64, tumor, 10 * center + slide, center, split))
    columns = ["patient", "node", "x_coord", "y_coord", "tumor", "slide", "center", "split"]
    pd.DataFrame(records, columns=columns).to_csv(folder / "metadata.csv")


def _multinli(tokens_folder, text_folder):
    classes = ["contradiction", "entailment", "neutral"]
    negations = {"It isn't raining.": 0, "n/a": 0, "No, never rain!": 1}
    files = {"train": "train_{}_mnli", "dev_matched": "dev_{}_mnli", "dev_mismatched": "dev_{}_mnli-mm"}
    for folder in (text_folder, tokens_folder / "data", tokens_folder / "glue_data" / "MNLI"):
        folder.mkdir(parents=True)
    metadata, number = {}, 0
    for part, tokens_name in files.items():
        pairs, numbered = [], {}
        for label, hypothesis in product([classes[2], "-", *classes[:2]], negations):
            pairs.append({"gold_label": label, "sentence1": f"Premise {number}.", "sentence2": hypothesis})
            if label != "-":  # no agreed label: the numbering has a gap
                numbered[number] = classes.index(label)
                metadata[number] = (numbered[number], negations[hypothesis], (number + number // 12) % 3)
            number += 1
        (text_folder / f"multinli_1.0_{part}.jsonl").write_text("\n".join(map(json.dumps, pairs)) + "\n")
        name = "cached_" + tokens_name.format("bert-base-uncased_128")
        _save_tokens(tokens_folder / "glue_data" / "MNLI" / name, numbered)
    table = pd.DataFrame.from_dict(
        metadata, "index", columns=["gold_label", "sentence2_has_negation", "split"]
    )
    for folder in (text_folder, tokens_folder / "data"):
        table.to_csv(folder / "metadata_random.csv")


def _save_tokens(path, labels):
    """Pickles objects of a module that the reader lacks. The second token is the row's number."""
    import torch

    module = ModuleType("utils_glue")
    module.InputFeatures = type("InputFeatures", (), {"__module__": module.__name__})
    examples = [module.InputFeatures() for _ in labels]
    for example, (number, label) in zip(examples, labels.items(), strict=True):
        padding = [0] * 123
        example.input_ids, example.label_id = [101, number, 102, 5 + label, 102, *padding], label
        example.input_mask, example.segment_ids = [1] * 5 + padding, [0, 0, 0, 1, 1, *padding]
    sys.modules[module.__name__] = module
    try:
        torch.save(examples, path, _use_new_zipfile_serialization=False)
    finally:
        del sys.modules[module.__name__]
