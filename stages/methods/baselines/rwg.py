"""RWG: each group gets the same total weight."""

from brdro_pipe.stages.methods.baselines._balance import balancing, reweighted

METHOD = balancing(reweighted, by_group=True)
