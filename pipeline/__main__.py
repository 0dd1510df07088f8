"""`python -m brdro_pipe`, which is also how `torchrun` starts it."""

from brdro_pipe.cli import main

main()
