"""Feature extraction and fine-tuning as torch's and transformers' tutorials have them, in fp32."""

import os
from collections.abc import Callable
from pathlib import Path

import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from transformers import AutoModel, AutoTokenizer

from benchmarks.measuring import clock, fastest

TRANSFORM = transforms.Compose(
    [
        transforms.Resize((256, 256)),
        transforms.CenterCrop(224),
        transforms.ToTensor(),
        transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
    ]
)
FIXED_TOKENS = 128


class Photographs(Dataset[tuple[torch.Tensor, int]]):
    def __init__(self, paths: list[Path], labels: list[int]) -> None:
        self.paths, self.labels = paths, labels

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        return TRANSFORM(Image.open(self.paths[row]).convert("RGB")), self.labels[row]


def loader(
    paths: list[Path], labels: list[int], size: int, device: str
) -> DataLoader[tuple[torch.Tensor, int]]:
    workers = min(8, os.cpu_count() or 1)
    return DataLoader(
        Photographs(paths, labels),
        size,
        num_workers=workers,
        pin_memory=device != "cpu",
        multiprocessing_context="fork",
    )


def image_features(backbone: str, paths: list[Path], device: str) -> tuple[float, torch.Tensor]:
    """The seconds that it took, and the features."""
    model = timm.create_model(f"hf-hub:{backbone}", pretrained=True, num_classes=0).eval().to(device)

    def extract(paths: list[Path]) -> torch.Tensor:
        batches = loader(paths, [0] * len(paths), 32 if device == "cpu" else 256, device)
        return torch.cat([model(pixels.to(device, non_blocking=True)) for pixels, _ in batches]).cpu()

    return _timed(extract, paths)


def fine_tune(
    backbone: str, head: dict[str, torch.Tensor], paths: list[Path], labels: list[int], size: int, device: str
) -> tuple[list[float], list[float]]:
    """The times of the second step and the last, and each step's loss."""
    model = timm.create_model(f"hf-hub:{backbone}", pretrained=True, num_classes=len(head["bias"]))
    model.get_classifier().load_state_dict(head)
    model.to(device).train()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9, weight_decay=1e-4)
    batches, times, losses = loader(paths, labels, size, device), [], []
    for step, (pixels, targets) in enumerate(batches):
        logits = model(pixels.to(device, non_blocking=True))
        loss = torch.nn.functional.cross_entropy(logits, targets.to(device, non_blocking=True))
        if step in (1, len(batches) - 1):
            times.append(clock())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return times, torch.stack(losses).tolist()


def text_features(backbone: str, texts: list[str], device: str) -> tuple[float, torch.Tensor]:
    """The seconds that it took, and each text's mean over its tokens."""
    tokenizer, model = AutoTokenizer.from_pretrained(backbone), AutoModel.from_pretrained(backbone).to(device)
    size = 32 if device == "cpu" else 256

    def encode(texts: list[str]) -> torch.Tensor:
        batch = tokenizer(
            texts, padding="max_length", truncation=True, max_length=FIXED_TOKENS, return_tensors="pt"
        ).to(device)
        mask = batch["attention_mask"][:, :, None]
        return (model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)

    def extract(texts: list[str]) -> torch.Tensor:
        return torch.cat([encode(texts[start : start + size]) for start in range(0, len(texts), size)]).cpu()

    return _timed(extract, texts)


@torch.inference_mode()
def _timed(extract: Callable[[list], torch.Tensor], inputs: list) -> tuple[float, torch.Tensor]:
    extract(inputs[:4])
    return fastest(lambda: extract(inputs))
