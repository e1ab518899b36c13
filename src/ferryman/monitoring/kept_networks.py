"""The networks that are copied into a monitor's folder, so that it needs nothing else."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ferryman.core.embeddings import Embeddings, check_engine, check_space
from ferryman.core.errors import FerrymanError
from ferryman.core.preprocessing import WHOLE
from ferryman.core.settings import Settings
from ferryman.core.warnings import collecting
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.drift.estimator import Estimator
from ferryman.drift.judge import Judge
from ferryman.embedding.embedder import Embedder
from ferryman.embedding.network import AS_STATED, Network, NetworkSpec
from ferryman.models.foreign import is_estimator
from ferryman.models.model import Model
from ferryman.models.predictor import Predictor
from ferryman.models.predictors import open_predictor
from ferryman.models.stored import OWN_FILES, is_model, model_meta, save_model

MODEL_FOLDER, ENCODER_FOLDER, JUDGE_FOLDER = "model", "encoder", "judge"


@dataclass(frozen=True)
class KeptNetworks:
    """`model` and `encoder` are a `NetworkSpec`'s fields, with paths from the monitor's folder.

    `embeddings` and `width` identify the reference's space.
    """

    model: dict[str, Any] | None
    encoder: dict[str, Any] | None
    layer: str
    embeddings: dict[str, Any]
    width: int

    def specs(self, folder: Path) -> tuple[NetworkSpec | None, NetworkSpec | None]:
        model, encoder = (
            _spec(kept, folder) if kept else None for kept in (self.model, self.encoder)
        )
        return model, encoder

    def scored(self, folder: Path, data: ImagesOrEmbeddings, settings: Settings) -> Embeddings:
        model, encoder = self.specs(folder)
        pictured = isinstance(data, ImageSet)
        if pictured and not (model or encoder):
            raise FerrymanError(
                f"{data.name} holds images, but the monitor was started from embeddings and has no "
                "encoder. Embed them as the reference was, or start again with --encoder."
            )
        if not isinstance(data, ImageSet):
            check_space("the monitor's reference", self.width, self.embeddings, data)
        plain = replace(settings, resize=None)  # The stored networks have theirs.
        with collecting():  # Any warnings from loading were given when the monitor was started.
            predictor = open_predictor(model, encoder, plain, None, self.layer)
            predictor.embedder.known_as = self.embeddings
            if pictured and predictor.embedder.spec:
                predictor.embedder.expect(data)
                predictor.embedder.inference  # noqa: B018
        (scored,) = predictor.scored(data)
        check_engine("The monitor's reference", self.embeddings, scored)
        return scored


@dataclass(frozen=True)
class KeptJudge:
    """`network` is like those of `KeptNetworks`, and `estimator` is for the joined features."""

    name: str
    network: dict[str, Any]
    estimator: Estimator

    @classmethod
    def of(cls, judge: Judge | None, to: Path) -> "KeptJudge | None":
        if judge is None or judge.estimator is None:
            return None
        network = _keep(judge.embedder.network, None, to / JUDGE_FOLDER)
        return cls(judge.name, network, judge.estimator)

    def opened(self, folder: Path, settings: Settings) -> Judge:
        embedder = Embedder(_spec(self.network, folder), replace(settings, resize=None))
        return Judge(self.name, embedder, lambda: self.estimator)


def _spec(kept: dict[str, Any], folder: Path) -> NetworkSpec:
    return NetworkSpec(**{"resize": AS_STATED, **kept, "what": folder / kept["what"]})


def refuse_unstorable(model: NetworkSpec | None) -> None:
    if model and is_estimator(model.what):
        raise FerrymanError(
            f"A {model.name} could only be stored as a pickle, which is unsafe to load. Save its "
            "scores as `logits` in the embedding files, or make a model with `fit`."
        )


def keep_networks(
    predictor: Predictor, model: NetworkSpec | None, has_encoder: bool, tried: Embeddings, to: Path
) -> KeptNetworks:
    """Copy the networks into `to`. `tried` is what the predictor made of a few images."""
    embedder, kept_model, kept_encoder = predictor.embedder, None, None
    if model and is_model(model.text):
        files = [Path(model.text, name) for name in OWN_FILES]
        _copy([file for file in files if file.exists()], Path(model.text), to / MODEL_FOLDER)
        kept_model = {"what": MODEL_FOLDER}
    elif model and isinstance(model.what, Model):
        save_model(model.what, to / MODEL_FOLDER, model.what.encoder)
        kept_model = {"what": MODEL_FOLDER}
    elif network := predictor.network:
        kept_model = _keep(network, network.class_names or tried.logit_names, to / MODEL_FOLDER)
    if has_encoder or (model is None and embedder.spec):
        check_space(f"--encoder {embedder.network.name}", tried.width, embedder.meta, tried)
        kept_encoder = _keep(embedder.network, embedder.network.class_names, to / ENCODER_FOLDER)
    # A refined model takes wider embeddings than it has audited.
    width = getattr(getattr(predictor, "stored", None), "width", tried.width)
    return KeptNetworks(kept_model, kept_encoder, embedder.layer, model_meta(tried), width)


def check_copy(tried: Embeddings, again: Embeddings, name: str) -> None:
    """Refuse stored networks whose outputs differ from the originals' by more than rounding."""
    for before, after in ((tried.embeddings, again.embeddings), (tried.logits, again.logits)):
        if before is None or after is None:
            continue
        if np.linalg.norm(after - before) > 0.25 * np.linalg.norm(before - before.mean()):
            raise FerrymanError(
                f"{name} gives different outputs once it is stored. Export it yourself as .onnx "
                "or .pt2, and pass that file."
            )


def _keep(network: Network, classes: list[str] | None, folder: Path) -> dict[str, Any]:
    from ferryman.embedding.encoder_network import EncoderNetwork
    from ferryman.embedding.exported_files import freeze
    from ferryman.embedding.module_network import ModuleNetwork
    from ferryman.encoders.storage import save_encoder

    network = getattr(network, "rgb", network)  # Its bands follow from the reference's.
    spec, file = network.spec, Path(network.spec.text)
    if isinstance(network, EncoderNetwork):
        save_encoder(network.encoder, folder)
        return {"what": folder.name, "classes": classes}
    if file.is_file() and spec.transform is None:
        _copy(getattr(network, "files", [file]), file.parent, folder)
        options = {key: _plain(getattr(spec, key)) for key in ("image_size", "mean", "std")}
        options["resize"] = WHOLE if network.resize.whole else spec.resize or AS_STATED
        return {"what": f"{folder.name}/{file.name}", "classes": classes, **options}
    if not isinstance(network, ModuleNetwork):
        raise FerrymanError(
            f"The transform of {network.name} is code, which cannot be stored. Give image_size, "
            "mean and std in its place."
        )
    freeze(network, classes, folder / "network.pt2")
    return {"what": f"{folder.name}/network.pt2"}


def _plain(value: Any) -> Any:
    return np.asarray(value).tolist()


def _copy(files: list[Path], origin: Path, folder: Path) -> None:
    for file in files:
        (place := folder / file.relative_to(origin)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, place)
