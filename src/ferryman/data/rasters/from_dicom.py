"""DICOM, in the units that its header states, such as Hounsfield's. Frames are pages."""

import re
from typing import IO

import numpy as np

from ferryman.core.errors import missing_extra
from ferryman.data.rasters.raster import Raster, UnreadableImageError, check_size

# A tag of group 2 or 8 in either byte order, and then a type or a short length.
_FIRST_ELEMENT = re.compile(
    rb"[\x02\x08]\x00[\x00-\x20]\x00(?:UL|OB|UI|CS|DA|TM|SH|[^\x00]\x00{3}|\x00{4}\x08\x00)"
    rb"|\x00\x08\x00[\x00-\x20](?:UL|UI|CS|DA|TM)"
)


def is_dicom(file: IO[bytes]) -> bool:
    """Whether a file has DICOM's preamble, or starts with DICOM's first elements."""
    start = file.read(132)
    file.seek(0)
    return start[128:132] == b"DICM" or bool(_FIRST_ELEMENT.match(start))


def dicom_raster(file: IO[bytes]) -> Raster:
    """The raster of a DICOM file. Its own window is ignored, since that differs per image."""
    try:
        from pydicom import dcmread, pixels, uid
    except ImportError:
        raise UnreadableImageError(str(missing_extra("DICOM", "dicom"))) from None
    header = dcmread(file, force=True)
    if "TransferSyntaxUID" not in header.file_meta:
        implicit, little = header.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        header.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    if "Rows" not in header:
        raise UnreadableImageError("it is a DICOM file that holds no image")
    check_size(header.Rows, header.Columns)
    palette = header.PhotometricInterpretation == "PALETTE COLOR"
    # Files of many frames state their rescaling in a group, for all frames or for each.
    shared = header.get("SharedFunctionalGroupsSequence") or []
    own = header.get("PerFrameFunctionalGroupsSequence") or []

    def in_units(values: np.ndarray, frame: int) -> np.ndarray:
        groups = (*own[frame : frame + 1], *shared)
        stated = (
            each for group in groups for each in group.get("PixelValueTransformationSequence", ())
        )
        return pixels.apply_modality_lut(values, next(stated, header))

    def read(frame: int) -> np.ndarray:
        try:
            values = pixels.pixel_array(header, index=frame)
        except RuntimeError as error:
            raise UnreadableImageError(
                f"no installed package can decode its {header.file_meta.TransferSyntaxUID.name}, "
                "so try pip install python-gdcm"
            ) from error
        return (
            pixels.apply_color_lut(values, header)
            if palette
            else np.atleast_3d(in_units(values, frame))
        )

    if palette:
        low, high = 0, 2 ** header.RedPaletteColorLookupTableDescriptor[2] - 1
    elif "BitsStored" in header:
        levels = 2**header.BitsStored
        ends = np.array([0, levels - 1]) - levels // 2 * header.PixelRepresentation
        low, high = sorted(in_units(ends, 0).tolist())
    else:
        low, high = 0, 1
    padding = header.get("PixelPaddingValue")
    if padding is not None:
        ends = np.array([padding, header.get("PixelPaddingRangeLimit", padding)])
        padding = tuple(sorted(in_units(ends, 0).tolist()))
    bands = 3 if palette else header.SamplesPerPixel
    return Raster(
        read,
        bands,
        (low, high),
        int(header.get("NumberOfFrames") or 1),
        colours=min(bands, 3),
        inverted=header.PhotometricInterpretation == "MONOCHROME1",
        no_data=padding,
        own_scale=bands == 1,
    )
