"""A ResNet-18 classifier on the 12 PACS pairs, audited on its own features and on DINOv2's."""

from dataclasses import replace

import numpy as np

from benchmarks import common
from ferryman.drift.reference import Reference
from ferryman.probes import NearestMeanClassifier
from ferryman.stats.vectors import normalised

TRAINING, SOURCE, TARGET = np.arange(600), np.arange(600, 1_600), np.arange(700)


def audited(own: dict, features: dict, domain: str):
    train = own[domain].take(TRAINING)
    classifier = NearestMeanClassifier().fit(normalised(train.embeddings), train.labels)

    def scored(name: str, rows: np.ndarray):
        logits = classifier.decision_function(normalised(own[name].embeddings[rows]))
        return replace(features[name].take(rows), logits=logits)

    reference = Reference(scored(domain, SOURCE), uses_logits=True, independent=features is not own)
    for other in (name for name in own if name != domain):
        assessment = reference.assess(scored(other, TARGET))
        found, target = assessment.estimate, assessment.target
        truth = target.side.accuracy(target.scores.predicted)
        yield abs(found.accuracy - truth), found.high - found.low, found.low <= truth <= found.high


if __name__ == "__main__":
    args = common.parser(__doc__).parse_args()
    sets, results = {encoder: common.pacs(args, encoder) for encoder in common.ENCODERS}, {}
    for encoder, features in sets.items():
        rows = [row for name in features for row in audited(sets["resnet18"], features, name)]
        columns = map(common.spread, zip(*rows, strict=True))
        results[encoder] = dict(zip(("error", "width", "covered"), columns, strict=True))
    common.publish(args, "stronger-encoder", results)
