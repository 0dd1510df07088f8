"""Shares work among the processes that `torchrun` started. With one process these do nothing."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import distributed, nn

from brdro_pipe.configs.launch import rank, world_size


@contextmanager
def joined(device: torch.device) -> Iterator[None]:
    if world_size() == 1:
        yield
        return
    if not distributed.is_initialized():
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    wait_for_all()
    yield
    wait_for_all()


def wait_for_all() -> None:
    if world_size() > 1:
        distributed.barrier()


def agreed(answer: bool) -> bool:
    """The leader's answer, since its own writing could change what a slower process sees."""
    answers = [answer]
    if world_size() > 1:
        distributed.broadcast_object_list(answers, src=0)
    return answers[0]


def own_share() -> slice:
    """This process's part of a sequence. No item is repeated or dropped to make the parts even."""
    return slice(rank(), None, world_size())


def summed(tensor: torch.Tensor) -> torch.Tensor:
    if world_size() > 1:
        distributed.all_reduce(tensor)
    return tensor


def gathered(share: torch.Tensor, length: int) -> torch.Tensor:
    """The whole sequence, from each process's `own_share` of it."""
    if world_size() == 1:
        return share
    whole = share.new_zeros(length, *share.shape[1:])
    whole[own_share()] = share
    return summed(whole)


def parallel(module: nn.Module) -> nn.Module:
    if world_size() == 1:
        return module
    return nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)


def share_buffers(module: nn.Module) -> None:
    """Gives every process the leader's batch-norm statistics."""
    if world_size() > 1:
        for buffer in module.buffers():
            distributed.broadcast(buffer, src=0)
