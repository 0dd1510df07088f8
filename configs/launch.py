"""This process's place among those that `torchrun` started."""

import os


def rank() -> int:
    return int(os.environ["RANK"]) if world_size() > 1 else 0


def world_size() -> int:
    return int(os.environ["WORLD_SIZE"]) if "TORCHELASTIC_RUN_ID" in os.environ else 1


def is_leader() -> bool:
    """Only the leader writes and prints."""
    return rank() == 0
