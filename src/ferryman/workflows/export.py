"""`export`: an encoder or a model in another library's format."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from ferryman.core.atomic import is_stream
from ferryman.core.composite import Composite
from ferryman.core.errors import FerrymanError
from ferryman.core.options import Option, PathLike
from ferryman.core.results import Result, Table
from ferryman.core.settings import Quiet, Resize, Settings
from ferryman.core.warnings import warn
from ferryman.workflows import options as o
from ferryman.workflows.verb import verb

_SUFFIXES = {"onnx": ".onnx", "torch": ".pt2"}
_READERS = {"onnx": "onnxruntime", "torch": "torch.export", "timm": "timm", "hf": "transformers"}


@dataclass
class ExportResult(Result):
    """What `export` wrote.

    Attributes
    ----------
    out : Path
        The file or folder.
    input : {'images', 'embeddings'}
        What the export takes.
    shape : list of int
        The shape of one input, without the batch axis.
    outputs : list of str
        The names of its outputs, in order.
    difference : float
        The largest difference between its outputs and Ferryman's on random input, after it was
        read back. With `int8`, it is measured on the embeddings of a sample of `calibration`.
    written_as : str
        The format.
    int8_error : float or None
        With `int8`, the error of the embeddings, relative to the differences between images.
    """

    out: Path
    input: str
    shape: list[int]
    outputs: list[str]
    difference: float
    written_as: str
    int8_error: float | None = None

    def summary(self) -> list[str | Table]:
        shape = ", ".join(["batch", *map(str, self.shape)])
        wrote = f"Wrote {self.out}: {self.input} ({shape}) to {', '.join(self.outputs)}."
        if self.int8_error is not None:
            from ferryman.embedding.fast import describe_error

            return [wrote, f"It runs in int8: {describe_error(self.int8_error)}."]
        return [
            wrote,
            f"When {_READERS[self.written_as]} runs it on random input, its outputs differ from "
            f"Ferryman's by at most {self.difference:.1e}.",
        ]


@verb("model --out model.onnx")
def export(
    encoder: Annotated[
        Any,
        Option("An encoder, or a model folder.", "ENCODER|MODEL", "str, path, module or network"),
    ],
    *,
    out: Annotated[
        PathLike, o.path_option("An .onnx or .pt2 file, or a folder for timm and hf.", "PATH")
    ],
    format: Annotated[
        str | None,
        Option(
            "onnx, torch, timm or hf. Default: by the ending of `out`.",
            "NAME",
            choices=tuple(_READERS),
        ),
    ] = None,
    image_size: o.ImageSize = None,
    int8: Annotated[
        bool, Option("Write ONNX in int8, as --fast runs it. It needs `calibration`.")
    ] = False,
    calibration: Annotated[
        Any, o.data_option("Images like those that it will see, to calibrate and check int8 on.")
    ] = None,
    split: Annotated[str | None, Option("Which split of `calibration` to read.", "NAME")] = None,
    overwrite: o.Overwrite = False,
    quiet: Quiet = False,
    resize: Resize = None,
) -> ExportResult:
    """Write an encoder or a model for use without Ferryman.

    An .onnx or .pt2 file takes any number of RGB images (N, 3, H, W), as float32 in [0, 1], and
    normalises them itself. With more than three bands, it takes them all. A timm or hf folder
    holds an encoder that those libraries load without Ferryman.

    Returns
    -------
    ExportResult
        The input and outputs, and how closely they match Ferryman's.

    Examples
    --------
    >>> ferryman.export("run", out="encoder.pt2").shape
    [3, 16, 16]
    >>> torch.export.load("encoder.pt2").module()(torch.rand(5, 3, 16, 16)).shape
    torch.Size([5, 256])
    """
    from ferryman.data.origin import images_of
    from ferryman.data.sources import LabelUse, Source
    from ferryman.embedding.loading import resolve
    from ferryman.embedding.network import NetworkSpec, Role
    from ferryman.embedding.provenance import open_for
    from ferryman.models.export.files import write_int8, write_onnx, write_torch
    from ferryman.models.export.folders import write_hf, write_timm
    from ferryman.models.export.overwriting import claim_export
    from ferryman.models.stored import stored_model
    from ferryman.workflows.tasks import TASKS

    out, spec = Path(out), NetworkSpec.of(encoder, image_size=image_size, resize=resize)
    format = _format_for(out, format)
    if int8 and format != "onnx":
        raise FerrymanError(f"--int8 writes only ONNX. Change --out {out} to an .onnx file.")
    if int8 != (calibration is not None):
        raise FerrymanError(
            "int8 is calibrated and checked on your images. Pass both --int8 and --calibration "
            "DATA, or neither."
        )
    claim_export(out, format, overwrite, [encoder, calibration])
    model = stored_model(spec.what)
    if model and (spec.image_size or spec.resize):
        raise FerrymanError(
            "A model resizes images as it was fitted to. Leave out --image-size and --resize."
        )
    source = model.encoder if model else spec
    network = None if source is None else resolve(NetworkSpec.of(source), Role.ENCODER).as_encoder()
    module = TASKS[model.task if model else "classes"].exported(network, model, format, int8)
    error = None
    if int8:
        images = Source(calibration, split=split, label_use=LabelUse.UNREAD, merge_domains=True)
        (opened,) = open_for(Settings(), images, encoder=encoder)
        difference, error = write_int8(module, out, images_of(opened))
    else:
        writers = {"onnx": write_onnx, "torch": write_torch, "timm": write_timm, "hf": write_hf}
        difference = writers[format](module, out)
    if composite := Composite.of(module.metadata.get("composite", {})):
        warn(
            f"Outside Ferryman, read the images for {out} with {composite}, as values from 0 to 1."
        )
    return ExportResult(
        out, module.input_name, module.shape, module.output_names, difference, format, error
    )


def _format_for(out: Path, format: str | None) -> str:
    by_ending = next((name for name, end in _SUFFIXES.items() if out.suffix.lower() == end), None)
    if (format := format or by_ending) is None:
        raise FerrymanError(
            f"--out {out} has an unknown ending. Use .onnx or .pt2, or --format timm or hf."
        )
    if by_ending != (format if format in _SUFFIXES else None) and not is_stream(out):
        wanted = f"a file that ends in {_SUFFIXES[format]}" if format in _SUFFIXES else "a folder"
        raise FerrymanError(f"--format {format} writes {wanted}, not {out}. Change --out.")
    return format
