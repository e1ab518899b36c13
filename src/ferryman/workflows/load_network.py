"""`load_network`: a user's own network, with what Ferryman must know to run it."""

from typing import Annotated, Any

from ferryman.core.options import Option
from ferryman.core.settings import Resize
from ferryman.embedding.network import Network, NetworkSpec, NoClassifierError, Role
from ferryman.embedding.resolving import resolve
from ferryman.workflows import options as o
from ferryman.workflows.verb import verb

_TRANSFORM = (
    "From a Pillow image to the network's finished input (C, H, W), in place of `image_size`, "
    "`resize`, `mean` and `std`. Being code, it cannot be stored in a model, exported or trained "
    "with."
)


@verb()
def load_network(
    module_or_path: Annotated[
        Any,
        Option(
            "A torch module, or any name or path that `model` or `encoder` takes.",
            takes="module, str or path",
        ),
    ],
    *,
    classes: o.Classes = None,
    image_size: Annotated[int | None, Option("The side of its square input.", least=8)] = None,
    mean: o.Mean = None,
    std: o.Std = None,
    transform: Annotated[Any, Option(_TRANSFORM, takes="callable")] = None,
    weights: o.Weights = None,
    resize: Resize = None,
) -> Network:
    """Describe a network of your own, for any verb's `model` or `encoder`.

    What you leave out is read from the network where it states it. What then has to be assumed
    is said in a warning. A module is never changed: each verb runs a copy of it as it is then.

    Returns
    -------
    Network
        With its `name`, `class_names` and `preprocessing`. As an encoder, a network with classes
        gives the features before its head, and one without gives its output.

    Examples
    --------
    >>> module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 16 * 16, 3))
    >>> network = ferryman.load_network(
    ...     module, classes=["ant", "bee", "cat"], image_size=16, mean=0.5, std=0.25
    ... )
    >>> ferryman.audit("train", "test", model=network).classifier_name
    'Sequential'
    """
    spec = NetworkSpec.of(
        module_or_path,
        weights=weights,
        classes=classes,
        image_size=image_size,
        mean=mean,
        std=std,
        transform=transform,
        resize=resize,
    )
    try:
        return resolve(spec, Role.MODEL)
    except NoClassifierError:
        return resolve(spec, Role.ENCODER)
