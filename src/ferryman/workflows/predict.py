"""`predict`: a model's label, confidence and novelty flag for each image."""

from collections import Counter
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Unpack

from ferryman.core.options import PathLike
from ferryman.core.results import Result, Table, percent
from ferryman.core.settings import FastOptions, Settings
from ferryman.workflows import options as o
from ferryman.workflows.verb import verb


@dataclass
class PredictResult(Result):
    """What `predict` wrote.

    Attributes
    ----------
    classifier_name : str
        The classifier that was run.
    out : Path
        The CSV file.
    n : int
        How many images were classified.
    n_novel : int or None
        How many were flagged novel. None unless the model is from `fit`.
    classes : dict of str to int
        How often each class was predicted.
    accuracy : float or None
        On the labelled images, apart from those that a model from `fit` was fitted on.
    interval : dict of str to float, or None
        `low` and `high` of its 95% interval.
    n_scored : int
        How many labels that rests on.
    engine : {'float32', 'int8', 'float16'}
        The network's arithmetic.
    """

    classifier_name: str
    out: Path
    n: int
    n_novel: int | None
    classes: dict[str, int]
    accuracy: float | None = None
    interval: dict[str, float] | None = None
    n_scored: int = 0
    engine: str = "float32"

    def summary(self) -> list[str | Table]:
        commonest = Counter(self.classes).most_common(20)
        rows = [[name, f"{n:,}"] for name, n in commonest if n or len(self.classes) <= 20]
        novel = "" if self.n_novel is None else f", {self.n_novel:,} of them flagged novel"
        return [
            f"Classifier: {self.classifier_name}",
            f"Wrote {self.n:,} predictions to {self.out}{novel}.",
            *self._accuracy_told(),
            Table(["label", "images"], rows),
        ]

    def _accuracy_told(self) -> list[str]:
        if not (span := self.interval):
            return []
        figure = f"{percent(self.accuracy)} ({percent(span['low'])} to {percent(span['high'])})"
        return [f"Accuracy on {self.n_scored:,} labelled images: {figure}."]


@verb("new_photos/ --model model --out predictions.csv")
def predict(
    data: o.Data,
    *,
    model: Annotated[Any, o.model_option("The classifier.")],
    out: Annotated[PathLike, o.path_option("The CSV file to write.", "FILE")],
    encoder: Annotated[
        Any, o.encoder_option("Only for a model that was fitted on embeddings.")
    ] = None,
    weights: o.Weights = None,
    classes: o.Classes = None,
    mean: o.Mean = None,
    std: o.Std = None,
    image_size: o.ModelSize = None,
    labels: Annotated[Any, o.labels_option("They only measure accuracy.")] = None,
    split: o.Split = None,
    domain: o.Domain = None,
    overwrite: o.Overwrite = False,
    **shared: Unpack[FastOptions],
) -> PredictResult:
    """Label images, with a confidence and a novelty flag.

    The columns are id, label, confidence and novel. Only a model from fit has calibrated
    confidences and can flag novel images: for any other, that column is empty. Labelled images
    also get true_label. With `fast`, a last column names the engine.

    Returns
    -------
    PredictResult
        The counts. The rows are streamed to the file, and not kept.

    Examples
    --------
    >>> model = ferryman.fit("photos", encoder="run", out="model")
    >>> ferryman.predict("field", model=model, out="predictions.csv").n
    30
    """
    from ferryman.core.embeddings import EXACT_ENGINE
    from ferryman.data.sources import LabelUse, Source
    from ferryman.embedding.network import NetworkSpec
    from ferryman.embedding.provenance import open_for
    from ferryman.models.prediction_files import (
        COLUMNS,
        ENGINE,
        TRUE_LABEL,
        claim_predictions,
        prediction_rows,
    )
    from ferryman.models.predictors import open_predictor
    from ferryman.models.scoring import Scorer

    settings, out = Settings(**shared), Path(out)
    claim_predictions(out, overwrite, [data, model, encoder, weights, classes, labels])
    spec = NetworkSpec.of(model, weights=weights, classes=classes, mean=mean, std=std)
    use = LabelUse.UNREAD if settings.label_column is None else LabelUse.ASIDE
    source = Source(data, labels, split, domain, label_use=use)
    (opened,) = open_for(settings, source, model=spec, encoder=encoder)
    predictor = open_predictor(spec, encoder, settings, image_size)
    first = next(batches := predictor.predictions(opened))
    scorer, counts, n_novel = Scorer(opened, first.classes), Counter[str](), None
    coarse = settings.fast or first.engine != EXACT_ENGINE
    header = [*COLUMNS, *[TRUE_LABEL] * scorer.active, *[ENGINE] * coarse]
    with prediction_rows(out, header) as write:
        for batch in chain([first], batches):
            more = [scorer.true_labels(batch)] if scorer.active else []
            write(batch.rows(*more, *[[batch.engine] * len(batch.ids)] * coarse))
            counts.update(dict.fromkeys(batch.classes, 0) | Counter(batch.labels))
            if batch.novel is not None:
                n_novel = (n_novel or 0) + int(batch.novel.sum())
    told = str(predictor.name), out, counts.total(), n_novel, dict(counts)
    return PredictResult(*told, *scorer.accuracy(), first.engine)
