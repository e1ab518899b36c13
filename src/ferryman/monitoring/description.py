"""What a monitor watches."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Description:
    """`classifier` is `model`, `logits` or `nearest-mean`. The names are in the gauge's order."""

    classifier: str
    classifier_name: str
    reference: str
    n: int
    class_names: list[str]
    image_size: int | None
    tolerance: float
