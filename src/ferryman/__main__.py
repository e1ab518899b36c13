"""`python -m ferryman`, which is also how `torchrun -m ferryman` starts it."""

from ferryman.cli.app import main

main()
