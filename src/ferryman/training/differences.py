"""How the options of a resumed run differ from its stored plan."""

from dataclasses import replace

from ferryman.training.plan import Plan, Request, fitted_to_batch
from ferryman.training.recipe import dotted, own_keys

# These tell the packaged recipes apart, and no release changes them.
_DEFINING_KEYS = {"method", "objective.class", "objective.matcher"}


def differences(request: Request, plan: Plan) -> tuple[list[str], list[str]]:
    """What contradicts the plan, and the keys of the recipe that differ only by their defaults.

    Packaged recipes improve between releases, and that must not strand a run.
    """
    if (found := _option_differences(request, plan)) or request.recipe is None:
        return found, []
    taught = replace(request, teacher=plan.teacher["name"] if plan.teacher else None)
    asked = fitted_to_batch(taught.recipe_for(plan.arch), plan.batch_size)
    if asked.needs_labels:
        asked = replace(asked, head=replace(asked.head, dim=plan.recipe.head.dim))
    before, now = (dotted(each.to_dict()["recipe"]) for each in (plan, replace(plan, recipe=asked)))
    changed = {key for key in before.keys() | now.keys() if before.get(key) != now.get(key)}
    chosen = changed & (own_keys(request.recipe, plan.arch) | _DEFINING_KEYS)
    found = [f"the recipe's {k} was {before.get(k)} and is {now.get(k)}" for k in sorted(chosen)]
    return found, sorted(changed - chosen)


def _option_differences(request: Request, plan: Plan) -> list[str]:
    recipe = plan.recipe
    stored = {
        **{k: getattr(plan, k) for k in ("arch", "init", "steps", "minutes", "image_size")},
        "views": plan.views,
        "resize": plan.resize,
        "teacher": plan.teacher and plan.teacher["name"],
        "seed": plan.seed,
        "batch_size": plan.batch_size,
        "method": recipe.method,
        "lr": recipe.optimiser.lr,
        "dim": recipe.head.dim,
        "matcher": recipe.objective.get("matcher"),
        "epochs": plan.steps and plan.steps / (plan.data["n"] // plan.batch_size),
    }
    given = {name: getattr(request, name) for name in stored}
    if plan.init != "random" and request.arch == plan.arch.partition(".")[0]:
        given["arch"] = plan.arch  # The stored name has the tag of its weights after a dot.
    if request.batch_size is not None:
        given["batch_size"] = min(request.batch_size, plan.data["n"])
    return [
        f"--{name.replace('_', '-')} was {'not given' if was is None else was} and is {given[name]}"
        for name, was in stored.items()
        if given[name] not in (None, was)
    ]
