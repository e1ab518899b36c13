"""The default on a small, simple set, the demo's digits, where spread features scatter a class."""

import tempfile

import ferryman
from benchmarks import common
from benchmarks.pretraining import objectives, trials
from ferryman.data.digits import digit_sets

DEMO = {"views": "upright", "steps": 400, "device": "cpu", "quiet": True}
BATCH_SIZES = {"smallnet": 64, "convnet": 128}  # Both give 256 views.


def scores(arch: str, seed: int) -> dict[str, float]:
    source, held_out, _ = digit_sets(seed)
    with tempfile.TemporaryDirectory() as out:
        ferryman.pretrain(
            source, out=out, arch=arch, seed=seed, batch_size=BATCH_SIZES[arch], **DEMO
        )
        return trials.scores(out, source, held_out, quiet=True)


if __name__ == "__main__":
    args = common.parser(__doc__).parse_args()
    figures = {arch: [scores(arch, s) for s in objectives.SEEDS] for arch in BATCH_SIZES}
    common.publish(args, "digits", figures)
