"""`monitor`: watch a deployed classifier, batch by batch."""

from ferryman.workflows.monitor.adding import add
from ferryman.workflows.monitor.removing import remove
from ferryman.workflows.monitor.showing import show
from ferryman.workflows.monitor.starting import start

__all__ = ["add", "remove", "show", "start"]
