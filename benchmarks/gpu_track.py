"""ResNet-18 from random weights on CIFAR-10, for a set time, with its probes.

A run that is cut off goes on when the command is repeated.
"""

from benchmarks import common
from benchmarks.trials import trial

if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--recipe", default="dm")
    options.add_argument("--arch", default="resnet18")
    options.add_argument("--minutes", type=float, default=6)
    options.add_argument("--batch-size", type=int, default=512)
    options.add_argument("--lr", type=float)
    options.add_argument("--seed", type=int, default=0)
    options.add_argument("--device", default="cuda")
    options.add_argument("--compile", default="auto")
    options.add_argument("--tuning", action="store_true", help="score on the validation split")
    args = options.parse_args()
    names = ("arch", "minutes", "batch_size", "lr", "seed", "compile")
    figures = trial(args, args.recipe, tuning=args.tuning, **{n: getattr(args, n) for n in names})
    figures["views_per_second"] = 2 * args.batch_size * figures["steps"] / figures["seconds"]
    common.publish(args, f"gpu-track-{figures.pop('run')[-12:]}", figures)
