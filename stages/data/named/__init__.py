"""The data sets that `--dataset` names, one file each."""
