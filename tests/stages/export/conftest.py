"""Tiny models in the forms that users bring, and data for them."""

import json

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import save_file

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "dull", "film", "plot", "the", "very"]
LAYERS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.3}
TEXT = LAYERS | {"vocab_size": 40, "max_position_embeddings": 24}
CONFIGS = {
    "bert": lambda **more: hf.BertConfig(**TEXT, intermediate_size=16, **more),
    "distilbert": lambda **more: hf.DistilBertConfig(**TEXT, hidden_dim=16, **more),
    "gpt2": lambda **more: hf.GPT2Config(**TEXT, bos_token_id=0, eos_token_id=0, **more),
    "llama": lambda **more: hf.LlamaConfig(**TEXT, intermediate_size=16, **more),
    "vit": lambda **more: hf.ViTConfig(**LAYERS, intermediate_size=16, image_size=16, patch_size=8, **more),
    "resnet": lambda **more: hf.ResNetConfig(embedding_size=4, hidden_sizes=[8, 16], depths=[1, 1], **more),
}
SMALL_VIT = {"embed_dim": 16, "depth": 1, "num_heads": 2}
TIMM = {
    "timm-cnn": ("test_resnet", {}),
    "timm-pooled": ("test_resnet", {"global_pool": "catavgmax"}),
    "timm-grey": ("test_resnet", {"in_chans": 1}),
    "timm-convnext": ("test_convnext", {}),
    "timm-vit": ("vit_tiny_patch16_224", SMALL_VIT),
    "timm-distilled": ("deit_tiny_distilled_patch16_224", SMALL_VIT),
}


@pytest.fixture
def backbone(tmp_path):
    """Saves a model by its name here. With `classes`, it is a user's fine-tuned classifier."""

    def save(name, classes=None):
        folder = tmp_path / name
        folder.mkdir()
        torch.manual_seed(0)
        (_save_timm if name in TIMM else _save_transformer)(folder, name, classes)
        return folder

    return save


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Options for `extract`, on three class folders of oblong images."""
    folder, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for row in range(36):
        path = folder / ["=red", "green", "blue"][row % 3] / f"{row:02}.png"
        path.parent.mkdir(exist_ok=True)
        pixels = random.integers(0, 120, (41, 37 + row % 9, 3)) + 130 * np.eye(3)[row % 3]
        Image.fromarray(pixels.astype(np.uint8)).save(path)
    return {"data": folder}


@pytest.fixture(scope="session")
def reviews(tmp_path_factory):
    """Options for `extract`, on texts that run from empty to too long."""
    path, random = tmp_path_factory.mktemp("reviews") / "reviews.csv", np.random.default_rng(0)
    labels = ["good", "bad", "dull"] * 15
    texts = [" ".join([label, *random.choice(WORDS[8:], row)]) for row, label in enumerate(labels)]
    titles = [" ".join(random.choice(WORDS[8:], 2)) for _ in labels]
    pd.DataFrame({"text": ["", *texts[1:]], "title": titles, "label": labels}).to_csv(path, index=False)
    return {"data": path, "label": "label", "text": "text"}


def _save_timm(folder, name, classes):
    architecture, arguments = TIMM[name]
    channels, count = arguments.get("in_chans", 3), len(classes or range(7))
    own = {
        "input_size": [channels, 32, 32],
        "mean": [0.3] * channels,
        "std": [0.4] * channels,
        "crop_pct": 0.8,
    }
    own |= {"interpolation": "bicubic", "fixed_input_size": "embed_dim" in arguments}
    model = timm.create_model(architecture, num_classes=count, pretrained_cfg_overlay=own, **arguments)
    save_file(model.state_dict(), folder / "model.safetensors")
    config = {
        "architecture": architecture,
        "num_classes": count,
        "model_args": arguments,
        "pretrained_cfg": own,
    }
    (folder / "config.json").write_text(json.dumps(config | ({"label_names": classes} if classes else {})))


def _save_transformer(folder, name, classes):
    config = CONFIGS[name](**({"id2label": dict(enumerate(classes))} if classes else {}))
    if name in ("vit", "resnet"):
        auto = hf.AutoModelForImageClassification
        own = {"image_mean": [0.3] * 3, "image_std": [0.4] * 3}
        square = hf.ViTImageProcessor(size={"height": 16, "width": 16}, **own)
        processor = square if name == "vit" else hf.ConvNextImageProcessor(size={"shortest_edge": 24}, **own)
    elif name in ("gpt2", "llama"):
        auto, letters = (
            hf.AutoModelForSequenceClassification,
            ["<|endoftext|>", *"Ġabcdefghijklmnopqrstuvwxyz"],
        )
        vocabulary = {letter: code for code, letter in enumerate(letters)}
        processor = hf.GPT2Tokenizer(vocab=vocabulary, merges=[], padding_side="left")
    else:
        auto = hf.AutoModelForSequenceClassification
        tokenizer = hf.BertTokenizer if name == "bert" else hf.DistilBertTokenizer
        processor = tokenizer(vocab={word: code for code, word in enumerate(WORDS)})
    (auto if classes else hf.AutoModel).from_config(config).save_pretrained(folder)
    processor.save_pretrained(folder)
