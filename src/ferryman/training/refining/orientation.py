"""Whether a set's images have an up: can a probe tell turned ones from the others?"""

import numpy as np
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import scale

from ferryman.embedding.inference import Inference, Prepared

MOST_IMAGES, FEWEST_IMAGES = 400, 100
NO_UP_BELOW = 0.68


def turn_accuracy(inference: Inference, prepared: Prepared, width: int) -> float | None:
    """Half is chance. None if the images are too few to tell.

    It sees only the network's own output, the first `width` numbers. Early stages would notice the
    sun's direction or a sensor's stripes, which say nothing of the classes.
    """
    if prepared.pixels is None or len(prepared.images) < FEWEST_IMAGES:
        return None
    pixels = np.array(prepared.pixels)
    turned = np.arange(len(pixels)) % 2
    pixels[1::4], pixels[3::4] = (np.rot90(pixels[k::4], k, (1, 2)) for k in (1, 3))
    embeddings = inference.collect(Prepared(prepared.images, pixels, None))["embeddings"]
    features = scale(embeddings[:, :width].astype(float))
    return float(cross_val_score(RidgeClassifier(width), features, turned).mean())
