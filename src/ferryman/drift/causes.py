"""What changed, in words, and what to do about it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ferryman.core.errors import listed

EXAMPLES = 6
NOTABLE_MIX = 0.15
NO_PIXELS = "Without the images there are no thumbnails, and causes such as blur cannot be named."
_ADVICE = {
    "dark": "Check the lighting and the exposure, and that nothing covers the lens.",
    "bright": "Check the exposure, and look for glare or a new lamp.",
    "blur": "Refocus and clean the lens, and look for vibration or a longer exposure.",
    "noise": "Check the sensor's gain and its cable. Too little light also raises the gain.",
    "contrast": "Look for haze or a dirty window, and for a change in the image processing.",
    "colour": "Check the white balance, the lamp, and the order of the colour channels.",
    "size": "Restore the resolution, or scale the images to the size that they had before.",
    "frozen": "Restart the camera or the job that fetches its images. Labels will not help.",
    "stalled": "Restart the job that fetches the images, and check the path that it writes to.",
    "class-mix": "Check that these proportions are expected, and that nothing filters the images.",
    "novel": "Look at these images. If they show new classes, label some and fit the model again.",
    "other": "Compare these images with the usual ones. To measure the effect on accuracy, label "
    "a random sample of fifty.",
    "defects": "Look at the failed parts, and at the process that made them.",
    "false-alarms": "Restore the light and the camera, or fit again with good parts as they look "
    "now. Until then, check the failed parts by eye.",
    "unclear": "Look at a few failed parts, and give their labels to tell which it is.",
}
FAILURE_CAUSES = "defects", "false-alarms", "unclear"
CAUSES = tuple(_ADVICE)
CAMERA_FAULTS = CAUSES[: CAUSES.index("frozen")]


@dataclass(frozen=True)
class Explanation:
    """One cause. `share` of the images are affected, if that can be told. `examples` are ids."""

    cause: str
    sentence: str
    share: float | None
    advice: str
    examples: list[str] = field(default_factory=list)


def explained(
    cause: str, sentence: str, share: float | None, ids: Sequence[str], rows: np.ndarray
) -> Explanation:
    """The examples are spread evenly over `rows`, so that they are not only the worst."""
    places = np.unique(np.linspace(0, len(rows) - 1, min(len(rows), EXAMPLES)).round().astype(int))
    return Explanation(cause, sentence, share, _ADVICE[cause], [ids[row] for row in rows[places]])


def stalled(sentence: str) -> Explanation:
    return Explanation("stalled", sentence, 1.0, _ADVICE["stalled"])


def class_mix(
    priors: np.ndarray,
    usual: np.ndarray,
    names: Sequence[str],
    ids: Sequence[str],
    classes: np.ndarray,
) -> Explanation:
    """`classes` are the images' likeliest classes, as positions in `names`."""
    gains = np.argsort(usual - priors, kind="stable")
    most = gains[0]
    sentence = f"About {priors[most]:.0%} of the images are of the class {names[most]!r}, "
    sentence += f"instead of the usual {usual[most]:.0%}."
    if rare := [names[c] for c in gains[::-1] if priors[c] < usual[c] / 5]:
        sentence += f" There are hardly any of {listed(rare, 3)}."
    moved = total_variation(priors, usual)
    return explained("class-mix", sentence, moved, ids, np.flatnonzero(classes == most))


def total_variation(priors: np.ndarray, usual: np.ndarray) -> float:
    """The fraction of images that would have to change class to turn one mix into the other."""
    return float(np.abs(priors - usual).sum() / 2)


def novel(fraction: float | None, ids: Sequence[str], rows: np.ndarray) -> Explanation:
    """`rows` are ordered with the most novel first."""
    sentence = (
        "Many images fit no known class. They show either new classes, or known ones that have "
        "changed a lot."
    )
    if fraction is not None:
        sentence = f"About {fraction:.0%} of the images fit no known class."
    return explained("novel", sentence, fraction, ids, rows[: max(EXAMPLES, len(rows) // 2)])


def other(distance: float, ids: Sequence[str], rows: np.ndarray, has_pixels: bool) -> Explanation:
    """`distance` is the size of the change, relative to the spread of a class."""
    why = "No camera fault explains this" if has_pixels else "Finding the cause needs the images"
    sentence = f"The embeddings have moved by {distance:.0%} of the spread within a class. {why}."
    return explained("other", sentence, None, ids, rows)


def unexplained(ids: Sequence[str]) -> Explanation:
    sentence = (
        "The images look much as usual, so either the change is slight or the meaning of the "
        "classes has changed."
    )
    return explained("other", sentence, None, ids, np.arange(len(ids)))
