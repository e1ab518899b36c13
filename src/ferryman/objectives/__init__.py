"""Loss functions that work in any training loop: `loss = objective(first, second)`.

`first` and `second` are a head's (N, d) outputs for two views of the same N images.
"""

from ferryman.objectives.barlow import BarlowTwins
from ferryman.objectives.base import Objective
from ferryman.objectives.distillation import Distillation
from ferryman.objectives.dm import DistributionMatching
from ferryman.objectives.k_negative import Hinge, Logistic
from ferryman.objectives.simclr import SimCLR
from ferryman.objectives.spectral import Spectral
from ferryman.objectives.supervised import Supervised
from ferryman.objectives.vicreg import VICReg

__all__ = [
    "BarlowTwins",
    "Distillation",
    "DistributionMatching",
    "Hinge",
    "Logistic",
    "Objective",
    "SimCLR",
    "Spectral",
    "Supervised",
    "VICReg",
]
