"""The monitor on streams of batches of 100, beside an MMD test and a confidence threshold.

Each deployment draws two classes to be unknown, a training set and a reference, and fits a
logistic regression. Batches come from other images. The rivals' thresholds are set on the clean
streams that they are scored on, to alert in 5% of them.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.stats import pearson3, skew
from sklearn.linear_model import LogisticRegression

from benchmarks import common
from benchmarks.datasets.camera_faults import CHANGES, FAULTS, SCORE, TUNE, Feed
from ferryman.core.embeddings import Embeddings
from ferryman.core.samples import Samples
from ferryman.data.memory import from_memory
from ferryman.drift.assessment import Assessment
from ferryman.drift.image_statistics import (
    ImageStatistics,
    pixel_statistics,
    square_of,
    working_side,
)
from ferryman.drift.reference import Reference
from ferryman.monitoring.alerts import AlertRule, State
from ferryman.stats.vectors import normalised, softmax, squared_distances

BATCH, LENGTH, TOLERANCE = 100, 100, 0.02
_MOST_REFERENCE = _MOST_TRAINING = 1_000
_METHODS = "ferryman", "embeddings only", "mmd", "confidence"


@dataclass(frozen=True)
class Images:
    """Embeddings of length 1, and the pixel statistics and size of each."""

    points: np.ndarray
    statistics: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Images":
        return Images(self.points[rows], self.statistics[rows])

    def __add__(self, other: "Images") -> "Images":
        return Images(np.r_[self.points, other.points], np.r_[self.statistics, other.statistics])


@dataclass(frozen=True)
class Seen:
    """One batch as each method sees it. The second assessment is from the embeddings alone."""

    assessments: tuple[Assessment, Assessment]
    mmd: float
    confidence: float
    accuracy: float


def measured(feed: Feed, name: str, embedded: Embeddings, images: Callable) -> Images:
    path = feed.folder / f"{name}-traits.npy"
    if not path.exists():
        side, found = working_side(feed.images), images()
        squares = (square_of(found[row], side) for row in range(len(found)))
        np.save(path, np.float32([[*pixel_statistics(pixels), *size] for pixels, size in squares]))
    return Images(normalised(embedded.embeddings), np.load(path))


@cache
def sets_of(feed: Feed) -> dict:
    """Each with its labels."""
    found = {"plain": (measured(feed, "plain", feed.plain, lambda: feed.images), feed.plain.labels)}
    for fault, level in CHANGES:
        pixels = lambda change=(fault, level): feed.pixels(*change)  # noqa: E731
        images = measured(feed, f"{fault}-{level}", feed.changed(fault, level), pixels)
        found[fault, level] = images, feed.plain.labels[: feed.pool]
    for file in feed.other_domains:
        data, images = feed.domain(file), lambda file=file: feed.domain_images(file)
        found[file, 0] = measured(feed, file.replace("/", "-"), data, images), data.labels
    return found


class Deployment:
    def __init__(self, feed: Feed, seed: int) -> None:
        self.feed, self.rng = feed, np.random.default_rng(seed)
        self.sets = sets_of(feed)
        self.plain, labels = self.sets["plain"]
        known = np.sort(self.rng.permutation(labels.max() + 1)[2:])
        self.position = np.full(labels.max() + 1, -1)
        self.position[known] = range(len(known))
        self.labels = self.position[labels]
        rest = self.rng.permutation(np.arange(feed.pool, len(labels)))
        rest = rest[self.labels[rest] >= 0]
        size = min(_MOST_REFERENCE, len(rest) // 2)
        reference, training = rest[:size], rest[size:][:_MOST_TRAINING]
        self.classifier = LogisticRegression(C=30, max_iter=500)
        self.classifier.fit(self.plain.points[training], self.labels[training])
        self.reference, self.names = self.plain[reference], [f"{c:03}" for c in known]
        logits, ids = self.logits(self.reference), list(map(str, reference))
        data = Embeddings(
            self.reference.points,
            Samples.of(self.labels[reference], self.names, ids),
            logits=logits,
        )
        pictures = from_memory(np.stack([feed.images[row] for row in reference]), "reference")
        self.fitted = Reference(data, pictures, uses_logits=True)
        self.rule = AlertRule(self.fitted.estimator.performance, TOLERANCE)
        self.pool = np.flatnonzero(self.labels[: feed.pool] >= 0)

    def logits(self, images: Images) -> np.ndarray:
        return self.classifier.decision_function(images.points)

    @cached_property
    def costs(self) -> dict:
        """The accuracy that each change takes from the pool."""

        def accuracy(name) -> float:
            images, labels = self.sets[name]
            labels = self.position[labels[: self.feed.pool]]
            right = self.logits(images[: self.feed.pool]).argmax(axis=1) == labels
            return float(right[labels >= 0].mean())

        return {name: accuracy("plain") - accuracy(name) for name in self.sets if name != "plain"}

    def batch(self, parts: dict | None = None) -> Seen:
        """`parts` gives the fraction of images with each change. The rest is plain."""
        names = [*(parts or {}), "plain"]
        fractions = [*(parts or {}).values()]
        counts = self.rng.multinomial(BATCH, [*fractions, max(0, 1 - sum(fractions))])
        order, images, labels = self.rng.permutation(self.feed.pool), self.plain[:0], []
        for name, count in zip(names, counts, strict=True):
            own = self.position[self.sets[name][1]]
            rows = order[own[order] >= 0][:count]
            images, labels = images + self.sets[name][0][rows], [*labels, *own[rows]]
            order = order[~np.isin(order, rows)]
        return self.seen(images, np.array(labels))

    def of_rows(self, rows: np.ndarray) -> Seen:
        return self.seen(self.plain[rows], self.labels[rows])

    def seen(self, images: Images, labels: np.ndarray) -> Seen:
        logits, statistics = self.logits(images), images.statistics
        data = Embeddings(images.points, Samples.of(np.full(BATCH, -1), self.names), logits=logits)
        measured = ImageStatistics(np.arange(BATCH), statistics[:, :-2], statistics[:, -2:])
        both = self.fitted.assess(data, measured), self.fitted.assess(data)
        both[1].adapted = both[0].adapted  # It does not depend on the pixels, and takes most time.
        confidence = -softmax(logits).max(axis=1).mean()
        return Seen(both, self.mmd(images), confidence, (logits.argmax(1) == labels).mean())

    def mmd(self, images: Images) -> float:
        """With a Gaussian kernel of the median distance, but for the reference's own term."""
        within, across = (
            np.exp(-squared_distances(images.points, other.points) / self.bandwidth)
            for other in (images, self.reference)
        )
        return (within.sum() - BATCH) / (BATCH * (BATCH - 1)) - 2 * across.mean()

    @cached_property
    def bandwidth(self) -> float:
        return float(np.median(squared_distances(*[self.reference.points] * 2)))

    def alerts(self, stream: list[Seen], limits: dict[str, float]) -> dict[str, np.ndarray]:
        found = {
            name: np.array([getattr(s, name) > limits[name] for s in stream]) for name in limits
        }
        for which, name in enumerate(_METHODS[:2]):
            state, found[name] = State(), np.zeros(len(stream), bool)
            for time, seen in enumerate(stream):
                state, reason = self.rule.test(state, seen.assessments[which].errors)
                found[name][time] = reason is not None or seen.assessments[which].broken.fraction
        return found

    def costing(self, loss: float, change) -> dict:
        """Part of the images get a change that costs more, so that the batch loses `loss`."""
        return {change: min(1.0, loss / self.costs[change])}

    def at_severity(self, loss: float, fault: str) -> dict:
        """All images get the fault, at the two levels whose costs enclose `loss`."""
        levels = [change for change in self.costs if change[0] == fault]
        costs = np.maximum.accumulate([0, *(self.costs[change] for change in levels)])
        place = float(np.interp(loss, costs + 1e-9 * np.arange(len(costs)), range(len(costs))))
        return {change: max(0.0, 1 - abs(place - i)) for i, change in enumerate(levels, 1)}


def run(feed: Feed, seed: int, repeats: int) -> dict[str, list]:
    """Each measure's outcomes in one deployment."""
    site, found = Deployment(feed, seed), defaultdict(list)
    rng, costs = site.rng, site.costs
    # Batches are independent, so streams can share them.
    clean = [site.batch() for _ in range(3 * LENGTH)]

    def some(bank: list[Seen], count: int) -> list[Seen]:
        return [bank[i] for i in rng.permutation(len(bank))[:count]]

    def pick(options: list) -> list:
        order = np.resize(rng.permutation(len(options)), repeats if options else 0)
        return [options[i] for i in order]

    def record(measure: str, stream: list[Seen], outcome: Callable[[np.ndarray], float]) -> None:
        alerts = site.alerts(stream, limits)
        for method in _METHODS:
            found[f"{measure}: {method}"].append(outcome(alerts[method]))

    limits = {name: _limit([getattr(seen, name) for seen in clean]) for name in _METHODS[2:]}
    for start in range(0, len(clean), LENGTH):
        record("clean", clean[start : start + LENGTH], np.any)
    for change in pick([c for c, cost in costs.items() if cost < 0.02])[: max(1, repeats // 3)]:
        drifted = [site.batch({change: 1.0}) for _ in range(LENGTH - 10)]
        record("harmless", some(clean, 10) + drifted, np.any)
    harmful = [change for change, cost in costs.items() if cost >= 0.15]
    ladders = sorted({fault for fault, level in harmful if fault in FAULTS})
    ways = {
        "share": (site.costing, harmful),
        "severity": (site.at_severity, [f for f in ladders if len(FAULTS[f][2]) > 1]),
    }
    for way, (parts, options) in ways.items():
        for option in pick(options) * 3:
            stream = [*some(clean, rng.integers(5, 60)), site.batch(parts(0.15, option))]
            record(f"sudden by {way}", stream, lambda alerts: alerts[-1])
        for option in pick(options):
            decline = [site.batch(parts(t / 100, option)) for t in range(1, 16)]
            stream = some(clean, rng.integers(5, 60)) + decline
            record(
                f"decline by {way}", stream, lambda alerts: [*alerts[-15:], True].index(True) + 1
            )
    _causes(site, clean, found)
    return found


def _limit(values: list[float]) -> float:
    """What a clean batch exceeds so rarely that 5% of streams alert. The tail is a gamma's."""
    shape = max(0.0, float(skew(values)))
    level = 0.95 ** (1 / LENGTH)
    return float(pearson3.ppf(level, shape, loc=np.mean(values), scale=np.std(values)))


def _causes(site: Deployment, clean: list[Seen], found: dict[str, list]) -> None:
    """Over the changes that cost at least 2 points. The estimate is scored on all."""
    rng, labels = site.rng, site.labels
    cases = [("none", seen) for seen in clean[:20]]
    for change, cost in site.costs.items():
        cause = FAULTS[change[0]][0] if change[0] in FAULTS else None
        cases.append((cause if cost >= 0.02 else None, site.batch({change: 1.0})))
    for fraction in (0.3, 0.6, 1.0):
        plain, count = rng.permutation(site.pool)[:BATCH], round(fraction * BATCH)
        cases.append(("frozen", site.of_rows(np.r_[[plain[0]] * count, plain[count:]].astype(int))))
        new = rng.permutation(np.flatnonzero(labels < 0))[:count]
        cases.append(("novel", site.of_rows(np.r_[new, plain[len(new) :]])))
    for kinds in (1, 2, 3):
        rows = site.pool[np.isin(labels[site.pool], rng.permutation(len(site.names))[:kinds])]
        cases.append(("class-mix", site.of_rows(np.resize(rng.permutation(rows), BATCH))))
    for cause, seen in cases:
        first = next((each.cause for each in seen.assessments[0].explanations), "none")
        if cause:
            found[f"cause {cause}"].append(first == cause)
            found[f"wrongly {cause}"] += [first] * (first != cause)
        estimate = seen.assessments[0].estimate
        if estimate.accuracy is not None and cause != "frozen":
            found["estimate error"].append(abs(estimate.accuracy - seen.accuracy))
            found["estimate covers"].append(estimate.low <= seen.accuracy <= estimate.high)
            found["estimate width"].append(estimate.high - estimate.low)


def summary(deployments: list[dict[str, list]]) -> dict:
    figures = {}
    for measure in dict.fromkeys(key for found in deployments for key in found):
        each = [found[measure] for found in deployments if found[measure]]
        values = [value for some in each for value in some]
        if measure.startswith("wrongly"):
            figures[measure] = {name: values.count(name) for name in sorted(set(values))}
        elif measure.startswith("decline"):
            within = float(np.mean(np.array(values) <= 10))
            figures[measure] = {"median": float(np.median(values)), "within 10": within}
        else:
            deviation = common.spread(map(np.mean, each))["sd"]
            figures[measure] = {"mean": float(np.mean(values)), "sd": deviation, "n": len(values)}
    named = [k for k in figures if k.startswith("cause") and k.split()[1] not in ("none", "other")]
    figures["right cause first"] = float(np.mean([figures[key]["mean"] for key in named]))
    return figures


def main(args: argparse.Namespace) -> None:
    for name in args.feeds:
        feed = Feed(args, name)
        deployments = [run(feed, seed, args.repeats) for seed in range(args.deployments)]
        print(f"\n{name}")
        common.publish(args, f"streams-{name}", summary(deployments))
        sets_of.cache_clear()


if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--feeds", nargs="+", choices=TUNE | SCORE, default=[*SCORE])
    options.add_argument("--deployments", type=int, default=10)
    options.add_argument("--repeats", type=int, default=9)
    main(options.parse_args())
