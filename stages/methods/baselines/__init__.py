"""The methods that `--method` names, one file each."""
