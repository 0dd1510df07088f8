"""SUBY: each class is cut to the size of the smallest."""

from brdro_pipe.stages.methods.baselines._balance import balancing, subsampled

METHOD = balancing(subsampled, by_group=False)
