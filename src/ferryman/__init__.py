"""Pretrain an image encoder, transfer it from a few labels, and audit the transfer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ferryman.core.errors import FerrymanError

if TYPE_CHECKING:
    from ferryman import objectives, probes
    from ferryman.experiments.reproduce import reproduce
    from ferryman.labelling.label import label
    from ferryman.workflows import monitor
    from ferryman.workflows.audit import audit
    from ferryman.workflows.cache import cache
    from ferryman.workflows.demo import demo
    from ferryman.workflows.embed import embed
    from ferryman.workflows.export import export
    from ferryman.workflows.fit import fit
    from ferryman.workflows.inspect import inspect
    from ferryman.workflows.load_encoder import load_encoder
    from ferryman.workflows.load_images import load_images
    from ferryman.workflows.load_model import load_model
    from ferryman.workflows.load_network import load_network
    from ferryman.workflows.predict import predict
    from ferryman.workflows.pretrain import pretrain
    from ferryman.workflows.probe import probe
    from ferryman.workflows.refine import refine
    from ferryman.workflows.select import select
    from ferryman.workflows.sweep import sweep

__version__ = "0.1.0"
__all__ = [
    "FerrymanError",
    "audit",
    "cache",
    "demo",
    "embed",
    "export",
    "fit",
    "inspect",
    "label",
    "load_encoder",
    "load_images",
    "load_model",
    "load_network",
    "monitor",
    "objectives",
    "predict",
    "pretrain",
    "probe",
    "probes",
    "refine",
    "reproduce",
    "select",
    "sweep",
]


def __getattr__(name: str) -> Any:
    """Import on first use, so that `import ferryman` costs nothing."""
    if name in ("objectives", "probes"):
        return import_module(f"ferryman.{name}")
    if name == "monitor":
        return import_module("ferryman.workflows.monitor")
    if name in __all__:
        package = {"reproduce": "experiments", "label": "labelling"}.get(name, "workflows")
        return getattr(import_module(f"ferryman.{package}.{name}"), name)
    raise AttributeError(f"module 'ferryman' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
