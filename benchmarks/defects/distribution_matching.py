"""Whether DM makes a better detector than the Gaussian does, on the parts for tuning.

A head maps whitened good patches to DM's reference. A patch's score is then its distance from the
nearest part, or its Mahalanobis distance among the head's outputs. Each is tried alone, and added
to the Gaussian's score.
"""

from collections import defaultdict
from itertools import product

import torch
from torch import nn
from torch.nn import functional

from benchmarks import common
from benchmarks.datasets import defect_sets
from benchmarks.defects import detection, measures
from ferryman.classifiers.anomaly import PatchDetector, image_scores
from ferryman.training.refining.fitting import distribution_matching

STEPS, BATCH, WIDTHS, ADDED = 400, 256, (32, 128), 0.3


def trained(good: torch.Tensor, dim: int, neighbours: bool) -> tuple[nn.Module, torch.Tensor]:
    """A view is a patch with dropout, or with `neighbours` also the one to its right."""
    head = nn.Sequential(nn.Linear(good.shape[1], 512), nn.BatchNorm1d(512), nn.ReLU())
    head.append(nn.Linear(512, dim))
    objective = distribution_matching()(dim)
    optimiser = torch.optim.AdamW(head.parameters(), 0.002, weight_decay=0.05)
    for _ in range(STEPS):
        rows = torch.randint(len(good) - 1, (BATCH,))
        views = functional.dropout(good[torch.cat([rows, rows + neighbours])], 0.2)
        optimiser.zero_grad()
        objective(*head(views).chunk(2)).backward()
        optimiser.step()
    return head.eval().requires_grad_(False), functional.normalize(objective.centres(), dim=1)


def compared(data: detection.Inspected, seeds: int) -> dict:
    found, patches = defaultdict(list), data.store.patches
    for seed in range(seeds):
        torch.manual_seed(seed)
        train, test = defect_sets.draw(data.parts, seed)
        gaussian = PatchDetector.around(patches[train])
        own = gaussian.scores(gaussian.residuals(patches[test]))
        scores = {"Gaussian": own}
        # Centred as a whole, since what the cells have in common is what DM can group.
        good, new = (
            functional.normalize(
                torch.tensor((each - gaussian.means.mean(0)) @ gaussian.axes), dim=2
            )
            for each in (patches[train], patches[test])
        )
        for dim, neighbours in product(WIDTHS, (False, True)):
            head, centres = trained(good.flatten(0, 1), dim, neighbours)
            usual, outputs = (head(x.flatten(0, 1)).unflatten(0, x.shape[:2]) for x in (good, new))
            second = PatchDetector.around(usual.numpy())
            for kind, each in {
                "nearest part": 1
                - (functional.normalize(outputs, dim=2) @ centres.T).amax(2).numpy(),
                "Mahalanobis": second.scores(second.residuals(outputs.numpy())),
            }.items():
                name = f"{kind}, {dim} wide{', neighbours' * neighbours}"
                scores[name], scores[f"{name}, added"] = (
                    each,
                    own / own.std() + ADDED * each / each.std(),
                )
        for name, each in scores.items():
            found[name].append(
                measures.of_images(data.parts.kinds[test] > 0, image_scores(each))["auroc"]
            )
    return {name: common.spread(values) for name, values in found.items()}


if __name__ == "__main__":
    options = detection.options(__doc__)
    options.set_defaults(tuning=True, sets=["tiles", "solar"])
    given = options.parse_args()
    for chosen in given.sets:
        print(f"\n{chosen}")
        inspected = detection.Inspected(given, chosen, given.encoder)
        common.publish(given, f"defects-dm-{chosen}", compared(inspected, given.seeds))
