"""What changed, in words, and what to do about it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ferryman.core.errors import listed

EXAMPLES = 6
NOTABLE_MIX = 0.15
NO_PIXELS = "Without them there are no thumbnails, and causes such as blur cannot be named."
_ADVICE = {
    "dark": "Check the lighting, the exposure, and that nothing covers the lens.",
    "bright": "Check the exposure, and look for glare or a new lamp.",
    "blur": "Refocus and clean the lens, and look for vibration or a longer exposure.",
    "noise": "Check the sensor's gain and its cable. Too little light also raises the gain.",
    "contrast": "Look for haze or a dirty window, and for changed image processing.",
    "colour": "Check the white balance, the lamp, and the order of the colour channels.",
    "size": "Restore the resolution, or scale the images as the reference's were.",
    "frozen": "Restart the camera or the job that fetches its images. Labels will not help.",
    "stalled": "Restart the job that fetches the images, and check the path that it writes to.",
    "class-mix": "Check that this mix is expected, and that nothing filters the images upstream.",
    "novel": "Look at these images. If they show new classes, label some and fit the model again.",
    "other": "Compare the images with the reference's. Fifty random labels tell what it costs.",
}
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
    shares: np.ndarray,
    usual: np.ndarray,
    names: Sequence[str],
    ids: Sequence[str],
    classes: np.ndarray,
) -> Explanation:
    """`classes` are the images' likeliest, as positions in `names`."""
    gains = np.argsort(usual - shares, kind="stable")
    most = gains[0]
    sentence = f"About {shares[most]:.0%} of the images are {names[most]!r}, against "
    sentence += f"{usual[most]:.0%} as a rule."
    if rare := [names[c] for c in gains[::-1] if shares[c] < usual[c] / 5]:
        sentence += f" Hardly any are {listed(rare, 3)}."
    moved = float(np.abs(shares - usual).sum() / 2)
    return explained("class-mix", sentence, moved, ids, np.flatnonzero(classes == most))


def novel(share: float | None, ids: Sequence[str], rows: np.ndarray) -> Explanation:
    """`rows` are most novel first."""
    sentence = "Many images fit no known class. They are new classes, or known ones much changed."
    if share is not None:
        sentence = f"About {share:.0%} of the images fit no known class."
    return explained("novel", sentence, share, ids, rows[: max(EXAMPLES, len(rows) // 2)])


def other(distance: float, ids: Sequence[str], rows: np.ndarray, seen: bool) -> Explanation:
    """`distance` is the move of the mean, relative to the spread of a class."""
    why = "No fault of the camera explains it" if seen else "Only the images could tell why"
    sentence = f"The embeddings have moved by {distance:.0%} of a class's own spread. {why}."
    return explained("other", sentence, None, ids, rows)


def unexplained(ids: Sequence[str]) -> Explanation:
    sentence = "The images look much as usual, so the change is slight or lies in what they mean."
    return explained("other", sentence, None, ids, np.arange(len(ids)))
