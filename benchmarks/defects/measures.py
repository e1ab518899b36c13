"""The usual measures of a detector of defects."""

import numpy as np
import scipy
from sklearn.metrics import roc_auc_score, roc_curve

_FALSE_ALARMS, _MOST_FALSE_PIXELS = 0.02, 0.3


def of_images(defective: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    false_alarms, recall, _ = roc_curve(defective, scores, drop_intermediate=False)
    return {
        "auroc": float(roc_auc_score(defective, scores)),
        "recall at 2%": float(recall[false_alarms <= _FALSE_ALARMS].max()),
    }


def region_overlap(masks: list[np.ndarray], maps: list[np.ndarray]) -> float:
    """From "The MVTec Anomaly Detection Dataset": the area under the mean overlap of the regions,
    up to 30% of false pixels."""
    sound = np.concatenate([each[~mask][::7] for mask, each in zip(masks, maps, strict=True)])
    levels = np.quantile(sound, 1 - (np.arange(100) + 0.5) / 100 * _MOST_FALSE_PIXELS)
    overlaps = []
    for mask, each in zip(masks, maps, strict=True):
        regions, count = scipy.ndimage.label(mask, np.ones((3, 3)))
        overlaps += [np.mean(each[regions == n + 1][:, None] > levels) for n in range(count)]
    return float(np.mean(overlaps))
