"""`predict`: what a model makes of each image."""

from pathlib import Path
from typing import Annotated, Any, Unpack

from ferryman.core.errors import FerrymanError
from ferryman.core.options import Option, PathLike
from ferryman.core.settings import FastOptions, Settings
from ferryman.workflows import options as o
from ferryman.workflows.predict_result import PredictResult
from ferryman.workflows.verb import verb


@verb("new_photos/ --model model --out predictions.csv")
def predict(
    data: o.Data,
    *,
    model: Annotated[Any, o.model_option("The classifier.")],
    out: Annotated[
        PathLike | None,
        o.path_option(
            "The CSV file to write, or a folder for parquet parts if it ends with /. It can be an "
            "address such as s3://bucket/predictions/. Without it, only a summary is shown.",
            "PATH",
            address="kept",
        ),
    ] = None,
    by: Annotated[
        str | None,
        Option(
            "Give one row per group, with its class proportions. The group is a column, folder, or "
            "a regular expression that takes it from an image's id.",
            "COLUMN",
        ),
    ] = None,
    maps: Annotated[
        PathLike | None,
        o.path_option(
            "A folder for each scene's class map and confidence map, or for defects each image's "
            "heat map. A classifier maps a scene one tile at a time.",
            "DIR",
        ),
    ] = None,
    zoom: Annotated[
        float | None,
        Option(
            "For maps, how much the scenes are enlarged. Default: what gives the pixel size that "
            "the model was fitted on.",
            "FACTOR",
            least=0.001,
            most=16,
        ),
    ] = None,
    task: o.ModelTask = None,
    encoder: Annotated[
        Any, o.encoder_option("It is needed only for a model that was fitted on embeddings.")
    ] = None,
    weights: o.Weights = None,
    classes: o.Classes = None,
    mean: o.Mean = None,
    std: o.Std = None,
    image_size: o.ModelSize = None,
    labels: Annotated[Any, o.labels_option("They are used only to measure the accuracy.")] = None,
    ray: o.Ray = None,
    split: o.Split = None,
    domain: o.Domain = None,
    overwrite: o.Overwrite = False,
    **shared: Unpack[FastOptions],
) -> PredictResult:
    """Classify or tag images, pass and fail them, or map scenes, as the model does.

    The file has the columns id, label, confidence and novel. Only a model from fit or label has
    calibrated confidences and can flag novel images; for any other, the last column is empty.
    A model that was fitted with --max-error adds the column review, and labelled images add
    true_label. With `fast`, a further column names the engine. For defects, the columns are id,
    label, score and boxes. For tags, they are id, tags and each tag's probability. For maps, each
    row has the area of one class in one scene.

    Returns
    -------
    PredictResult
        The predictions, their counts, and the accuracy if the images have labels.

    Examples
    --------
    >>> model = ferryman.fit("photos", encoder="run", out="model")
    >>> ferryman.predict("field", model=model, out="predictions.csv").n
    30
    >>> ferryman.predict("field", model=model).predictions.probabilities.shape
    (30, 3)
    """
    from ferryman.data.sources import LabelUse, Source
    from ferryman.embedding.network import NetworkSpec
    from ferryman.models.prediction_files import claim_predictions
    from ferryman.workflows.jobs.on_ray import settings_for
    from ferryman.workflows.jobs.output import Output
    from ferryman.workflows.tasks import task_of, with_task
    from ferryman.workflows.tasks.base import ModelRequest, PredictRequest

    settings, inputs = Settings(**shared), [data, model, encoder, weights, classes, labels]
    here = settings_for(ray, out, settings)
    output = None if out is None else Output(out, overwrite, inputs, claim_predictions, bool(ray))
    spec = NetworkSpec.of(model, weights=weights, classes=classes, mean=mean, std=std)
    use = LabelUse.UNREAD if settings.label_column is None else LabelUse.ASIDE
    source, named = Source(data, labels, split, domain, label_use=use), task_of(spec, task)
    maps_scenes = named == "map" or (named in (None, "classes") and maps)
    if zoom is not None and not (named == "map" or (named == "classes" and maps)):
        raise FerrymanError("--zoom applies only to maps of scenes. Leave it out.")
    if maps_scenes and (ray or (output and output.folder)):
        raise FerrymanError(
            "Maps of scenes are made on this machine, and their areas go into one CSV file. Leave "
            "out --ray, and give a file as --out."
        )
    using, folder = (
        ModelRequest(spec, encoder, here, image_size),
        None if maps is None else Path(maps),
    )
    request = PredictRequest(source, output, by, folder, zoom, overwrite, ray, settings)
    result = with_task(named, lambda chosen: chosen.predict(using, request), source, settings)
    if output:
        output.finish()
        result.out = output.shown
    return result
