"""Recognise an earlier export, which is all that an export may replace."""

import json
import zipfile
from collections.abc import Iterable
from pathlib import Path

from ferryman.core.outputs import beside, claim_file, claim_folder

_PROCESSORS = ("BitImageProcessor", "MobileViTImageProcessor")


def _is_onnx(path: Path) -> bool:
    import onnx

    stated = {each.key for each in onnx.load_from_string(path.read_bytes()).metadata_props}
    return "format" in stated and bool(stated & {"preprocessing", "class_names"})


def _is_program(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        (note,) = (name for name in archive.namelist() if name.endswith("/ferryman.json"))
        return "outputs" in json.loads(archive.read(note))


def _is_config(path: Path) -> bool:
    """Whether a folder holds a bare backbone that is described as `export` describes one."""
    config = json.loads(path.read_bytes())
    if "pretrained_cfg" in config:
        published = {"tag", "license"} & config["pretrained_cfg"].keys()
        return config["num_classes"] == 0 and not published
    processor = json.loads(path.with_name("preprocessor_config.json").read_bytes())
    return (
        processor["image_processor_type"].startswith(_PROCESSORS)
        and int(config["transformers_version"].partition(".")[0]) >= 5
        and not any("For" in name for name in config["architectures"])
    )


LIBRARY_FILES = {
    "config.json": _is_config,
    "model.safetensors": beside("config.json", _is_config),
    "preprocessor_config.json": beside("config.json", _is_config),
}


def claim_export(out: Path, format: str, overwrite: bool, inputs: Iterable[object]) -> None:
    if format == "torch":
        claim_file(out, _is_program, overwrite, inputs)
    elif format == "onnx":
        claim_file(out, _is_onnx, overwrite, inputs)
        if (weights := Path(f"{out}.data")).exists():
            claim_file(weights, beside(out.name, _is_onnx), overwrite, inputs)
    else:
        claim_folder(out, LIBRARY_FILES, overwrite, inputs, only="an export")
