"""`load_network`: a user's own network, with what Ferryman must know to run it."""

from typing import Annotated, Any

from ferryman.core.options import Option
from ferryman.core.settings import Resize
from ferryman.embedding.loading import resolve
from ferryman.embedding.network import Network, NetworkSpec, NoClassifierError, Role
from ferryman.workflows import options as o
from ferryman.workflows.verb import verb

_TRANSFORM = (
    "A function from a Pillow image to the network's input (C, H, W). It replaces `image_size`, "
    "`resize`, `mean` and `std`. A network with a transform cannot be stored in a model, exported "
    "or trained."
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
    image_size: Annotated[
        int | None, Option("The pixels per side of its square input.", least=8)
    ] = None,
    mean: o.Mean = None,
    std: o.Std = None,
    transform: Annotated[Any, Option(_TRANSFORM, takes="callable")] = None,
    weights: o.Weights = None,
    resize: Resize = None,
) -> Network:
    """Describe a network of your own, for any verb's `model` or `encoder`.

    Options that you leave out are read from the network if it states them. Otherwise a warning
    says what was assumed. Your module is never changed: each verb runs its own copy, made when the
    verb is called.

    Returns
    -------
    Network
        It has a `name`, `class_names` and `preprocessing`. As an encoder, a network with classes
        gives the features before its head, and a network without classes gives its output.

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
