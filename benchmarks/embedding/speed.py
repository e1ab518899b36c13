"""Embedding: against loops written by hand, on other runtimes, with `--fast`, and from the cache.

OpenVINO is measured if it is installed. Without its dependencies (`pip install --no-deps
openvino`) it sends no usage reports.
"""

import os
import shutil
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image
from scipy.stats import gmean
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.preprocessing import normalize
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import ferryman
from benchmarks import common
from benchmarks.embedding import rival_loops
from benchmarks.timing import ratio_of, seconds, side_by_side
from ferryman.core.settings import Settings
from ferryman.embedding.embedder import Embedder
from ferryman.embedding.fast import relative_error
from ferryman.embedding.inference import EXACT, Engine
from ferryman.embedding.int8 import int8_engine

IMAGES = {"resnet18": 1024, "dinov2": 256}
FIRST_JOB = 750
# The conversion was designed on PACS's photographs, histology and EuroSAT's test tiles.
SCORED_ON = ("eurosat/train", "plants/lab", "pacs/art_painting")


def photographs(args, folder: Path, rows: range) -> Path:
    (folder / "all").mkdir(parents=True)
    images = ferryman.load_images(args.data / "pacs/photo.parquet")
    for row, image in enumerate(images.take(np.array(rows))):
        resized = Image.fromarray(image).resize((224, 224), Image.Resampling.BICUBIC)
        resized.save(folder / f"all/{row:04}.jpg", quality=90)
    return folder


def embed(images, name: str, kept_in: Path, **options):
    with mock.patch.dict(os.environ, FERRYMAN_CACHE=str(kept_in)):
        options |= common.PUBLISHED_CROP
        return ferryman.embed(images, encoder=common.ENCODERS[name], quiet=True, **options)


def embedding_job(photos, name: str, scratch: Path, cache: str, like: str | None = None, **options):
    """`embed` with a cache that is empty, or a copy of the one named `like`."""
    shutil.rmtree(scratch / cache, ignore_errors=True)
    if like:
        shutil.copytree(scratch / like, scratch / cache)
    return partial(embed, photos, name, scratch / cache, **options)


def speed(args, name: str, scratch: Path) -> dict:
    """Images per second from a folder of JPEGs, with the loading of the network on every side."""
    n, found, busy = IMAGES[name], {}, []
    photos = photographs(args, scratch / "photos", range(n))
    embed(photographs(args, scratch / "others", range(n, n + 8)), name, scratch / "warm")
    ours = partial(embedding_job, photos, name, scratch)

    def rate(label: str, prepare) -> float:
        work, used = prepare(), time.process_time()
        taken = seconds(lambda: found.update({label: work()}))
        if label == "ours":
            busy.append((time.process_time() - used) / taken / torch.get_num_threads())
        return n / taken

    by_hand = rival_loops.by_hand(name, photos, scratch)
    entrants = {
        "ours": partial(ours, "exact"),
        "again": partial(ours, "again", "exact"),
        **{label: lambda loop=loop: loop for label, loop in by_hand.items()},
    }
    speeds = {label: [] for label in entrants}
    for _ in range(args.rounds):
        for label, prepare in entrants.items():
            speeds[label].append(rate(label, prepare))
    means = {label: float(gmean(each)) for label, each in speeds.items()}

    def ratio(own: str, kind: str) -> dict:
        best = max((label for label in speeds if label.startswith(kind)), key=means.get)
        return ratio_of(speeds[own], speeds[best])

    kinds = dict.fromkeys(label.partition(",")[0] for label in by_hand)
    differences = {k: np.abs(found[k] - found["ours"].embeddings).max() for k in by_hand}
    return {
        "images a second": means,
        **{f"ours / {kind}": ratio("ours", kind) for kind in kinds},
        "again / ours": ratio("again", "ours"),
        "share of the cores in use": common.spread(busy),
        "largest difference": f"{max(differences.values()):.0e}",
    }


def fast(args, name: str, scratch: Path) -> dict:
    """`--fast` on a first job, which converts the network, and on a later one."""
    photos = photographs(args, scratch / "photos", range(FIRST_JOB))
    others = photographs(args, scratch / "others", range(FIRST_JOB, FIRST_JOB + 64))
    with mock.patch("ferryman.embedding.fast._PIXELS_PER_THREAD", 0):
        embed(others, name, scratch / "converted", fast=True)
    ours, engines = partial(embedding_job, photos, name, scratch, "cache"), set()
    loop = rival_loops.by_hand(name, photos, scratch)["torch, 0 workers"]  # Workers gain nothing.

    def rate(like: str | None, fast: bool) -> float:
        work = ours(like, fast=fast)
        return FIRST_JOB / seconds(lambda: engines.add((fast, work().engine)))

    exact, first, later, by_hand = np.transpose(
        [
            [
                rate(None, False),
                rate(None, True),
                rate("converted", True),
                FIRST_JOB / seconds(loop),
            ]
            for _ in range(args.rounds)
        ]
    )
    return {
        "first / exact": ratio_of(first, exact),
        "first / loop": ratio_of(first, by_hand),
        "later / loop": ratio_of(later, by_hand),
        "exact / loop": ratio_of(exact, by_hand),
        "engines of fast": sorted(engine for asked, engine in engines if asked),
    }


@torch.no_grad()
def operations(name: str) -> float:
    """Those of the published network for one image: twice its multiplications."""
    model = rival_loops.published(name)[0]
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(torch.zeros(1, 3, 224, 224))
    return counter.get_total_flops()


def matmul_peak() -> float:
    """Operations per second in the best of several products of large float32 matrices."""
    square, out = torch.randn(3_072, 3_072), torch.zeros(3_072, 3_072)
    product = partial(torch.mm, square, square, out=out)
    return 2 * len(square) ** 3 / min(seconds(product) for _ in range(5))


def runtimes(args, name: str, scratch: Path) -> dict:
    """Each as an engine behind the same network, in float32, on images that are decoded."""
    inference = Embedder(common.ENCODERS[name], Settings(device="cpu")).inference
    images = ferryman.load_images(photographs(args, scratch, range(IMAGES[name] // 2)))
    pixels = inference.prepare(images).pixels
    form = inference.network.onnx_form("backbone", torch.tensor(pixels[:1]).permute(0, 3, 1, 2))
    graph = form.graph().SerializeToString()

    def on_openvino(network, device, layer, most):
        compiled = rival_loops.openvino_model(graph, "THROUGHPUT")

        def run(request, batch):
            each = [request.infer(image[None])[0] for image in form.before(batch)]
            return form.after([np.concatenate(each)])

        return [partial(run, compiled.create_infer_request()) for _ in range(most)]

    def rate(engine: Engine) -> float:
        inference.use(engine)
        list(inference.outputs(pixels[:40], 40, title=None))
        return len(pixels) / seconds(
            lambda: list(inference.outputs(pixels, len(pixels), 0, 0, None))
        )

    engines = {"onnxruntime": int8_engine(graph)}  # It runs any graph.
    if find_spec("openvino"):
        engines["openvino"] = Engine("openvino", on_openvino)
    shares, peaks, per_image = [], [], operations(name)

    def ours() -> float:
        peaks.append(matmul_peak())
        shares.append((found := rate(EXACT)) * per_image / peaks[-1])
        return found

    others = {k: partial(rate, engine) for k, engine in engines.items()}
    return side_by_side({"ours": ours, **others}, args.rounds) | {
        "GFLOP per image": per_image / 1e9,
        "peak GFLOP/s": common.spread(each / 1e9 for each in peaks),
        "share of the peak": common.spread(shares),
    }


def accuracy(args, name: str, scratch: Path) -> dict:
    """A linear probe's, in percent, over five repeats of five folds. Changes are paired."""
    figures = {}
    for stem in SCORED_ON:
        images = ferryman.load_images(args.data / f"{stem}.parquet")
        images = images.take(np.sort(np.random.default_rng(0).permutation(len(images))[:1200]))
        exact, fast = (embed(images, name, scratch, fast=f, cache=False) for f in (False, True))
        sides, labels, scores = [normalize(e.embeddings) for e in (exact, fast)], images.labels, []
        for train, test in RepeatedStratifiedKFold(n_repeats=5, random_state=0).split(
            labels, labels
        ):
            probes = [
                LogisticRegression(C=30, max_iter=500).fit(x[train], labels[train]) for x in sides
            ]
            pairs = ((0, 0), (1, 1), (0, 1))
            scores.append([100 * probes[p].score(sides[x][test], labels[test]) for p, x in pairs])
        both_exact, both_fast, mixed = np.reshape(scores, (5, 5, 3)).mean(axis=1).T
        figures[stem] = {
            "engine": fast.engine,
            "error": relative_error(*({"embeddings": e.embeddings} for e in (exact, fast))),
            "exact": common.spread(both_exact),
            "change with fast": common.spread(both_fast - both_exact),
            "change if only the test images are fast": common.spread(mixed - both_exact),
        }
    return figures


PARTS = {part.__name__: part for part in (speed, fast, runtimes, accuracy)}

if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options.add_argument("--encoders", nargs="+", choices=IMAGES, default=list(IMAGES))
    options.add_argument("--rounds", type=int, default=5)
    args = options.parse_args()
    for part in args.parts:
        for encoder in args.encoders:
            with tempfile.TemporaryDirectory() as folder:
                figures = PARTS[part](args, encoder, Path(folder))
            common.publish(args, f"embedding-{part}-{encoder}", figures)
