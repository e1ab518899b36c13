"""Bands, pages, depth and sign, in TIFF, DICOM, PNG and arrays."""

import io
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image

import ferryman
from ferryman import FerrymanError, load_images
from ferryman.data.decoding import decode
from tests.helpers import all_bands, encoded, shared, write_files

RNG = np.random.default_rng(0)
GREY = RNG.integers(0, 256, (20, 24), np.uint8)
CUBE = RNG.integers(0, 256, (20, 24, 13), np.uint8)


def tiff(values, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, values, **options)
    return file.getvalue()


def pages(*planes, kind="TIFF"):
    first, *others = map(Image.fromarray, planes)
    file = io.BytesIO()
    first.save(file, kind, save_all=True, append_images=others)
    return file.getvalue()


def dicom(values, photometric="MONOCHROME2", bits=12, **elements):
    pydicom = pytest.importorskip("pydicom")
    header, file = pydicom.Dataset(), io.BytesIO()
    header.set_pixel_data(values, photometric, bits)
    header.update({"SOPClassUID": pydicom.uid.CTImageStorage, **elements})
    header.save_as(file, enforce_file_format=True)
    return file.getvalue()


@pytest.fixture
def read(tmp_path):
    def opened(content, name="a.tif", **options):
        return load_images(write_files(tmp_path, {name: content}) / name, **options)

    return opened


def rgb(grey):
    return np.dstack([grey] * 3)


DEEP, PLANES = CUBE.astype("u2") * 16, np.moveaxis(CUBE.astype("u2") * 16, 2, 0)
THIRTEEN_BANDS = {
    "interleaved": tiff(DEEP, photometric="minisblack", planarconfig="contig"),
    "planar": tiff(PLANES, photometric="minisblack", planarconfig="separate", compression="lzw"),
    "tiled": tiff(DEEP, photometric="rgb", planarconfig="contig", tile=(16, 16), bigtiff=True),
    "big-endian": tiff(PLANES, byteorder=">", compression="zstd", predictor=True),
    "rows as pages": tiff(DEEP),
    "pages": pages(*PLANES),
    "ImageJ": tiff(PLANES, imagej=True),
    "ImageJ, one header": tiff(PLANES, imagej=True, truncate=True),
    "OME": tiff(PLANES, ome=True),
}


@pytest.mark.parametrize("layout", THIRTEEN_BANDS)
def test_bands_are_the_same_in_every_layout(read, layout):
    chosen = read(THIRTEEN_BANDS[layout], bands="13,4,1", range="0,4080")
    assert (chosen[0] == CUBE[..., [12, 3, 0]]).all() and not chosen.warnings
    assert (all_bands(read(THIRTEEN_BANDS[layout], range="0,4080")) == CUBE).all()
    assert np.abs(all_bands(read(THIRTEEN_BANDS[layout])) - CUBE.astype(int)).max() <= 1


@pytest.mark.parametrize("stack", [DEEP[None], PLANES[None], PLANES[None].astype("f4")])
def test_arrays_take_the_same_options(tmp_path, stack):
    np.save(tmp_path / "a.npy", stack)
    for source in (stack, tmp_path / "a.npy"):
        assert (load_images(source, bands=(4, 3, 2), range=(0, 4080))[0] == CUBE[..., 3:0:-1]).all()


def test_one_band_is_grey_and_two_are_red_and_green(read):
    content = THIRTEEN_BANDS["planar"]
    assert (read(content, bands=5, range="0,4080")[0] == rgb(CUBE[..., 4])).all()
    two = read(content, bands="2,1", range="0,4080")[0]
    assert (two[..., :2] == CUBE[..., [1, 0]]).all() and not two[..., 2].any()
    with pytest.raises(FerrymanError, match=r"a\.tif.*band 14, but it has only 13"):
        read(content, bands=14)[0]


@pytest.mark.parametrize(
    ("kind", "low", "step"),
    [("i1", -128, 1), ("i2", -1000, 8), ("u4", 3 * 10**9, 1), ("i4", -9, 2), ("f8", -0.5, 1e-6)],
)
@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
def test_any_depth_and_sign(read, kind, low, step, photometric):
    content = tiff((low + step * GREY.astype(float)).astype(kind), photometric=photometric)
    wanted = GREY if photometric == "minisblack" else 255 - GREY
    assert (read(content, range=(low, low + 255 * step))[0] == rgb(wanted)).all()
    assert np.abs(read(content, range="auto")[0] - rgb(wanted).astype(int)).max() <= 2
    settled = read(content)[0][..., 0].ravel()
    assert np.corrcoef(settled, wanted.ravel())[0, 1] > 0.999 and np.ptp(settled) > 60


@pytest.mark.parametrize("compression", [None, "tiff_lzw", "packbits"])
@pytest.mark.parametrize("mode", ["1", "L", "P", "LA", "RGB", "RGBA", "CMYK"])
def test_ordinary_tiffs_look_as_pillow_shows_them(read, mode, compression):
    image = Image.fromarray(CUBE[..., :4] | np.uint8([0, 0, 0, 255])).convert(mode)
    turned, file = Image.Exif(), io.BytesIO()
    turned[0x0112] = 6
    image.save(file, "TIFF", compression=compression, exif=turned)
    images = read(file.getvalue())
    assert (images[0] == np.rot90(image.convert("RGB"), -1)).all() and not images.warnings


def test_the_public_twelve_bit_sample():
    twelve, eight = (
        load_images(shared(f"samples/tiff/shapes_{name}.tif"))[0].astype(int)
        for name in ("lzw_12bps", "uncompressed")
    )
    assert np.abs(twelve - eight).max() <= 1


def deep_png(values):
    return pytest.importorskip("imagecodecs").png_encode(np.ascontiguousarray(values))


@pytest.mark.parametrize(
    ("write", "bands"), [(tiff, 0), (tiff, slice(3)), (deep_png, 0), (deep_png, slice(3))]
)
def test_twelve_bits_in_sixteen_get_their_range(read, write, bands):
    values = DEEP[..., bands]
    settled = read(write(values))
    assert (settled[0] == (np.atleast_3d(values) / 4095 * 255).round()).all()
    assert not settled.warnings
    bright = read(write(values), range="0,4080")
    assert (bright[0] == np.atleast_3d(CUBE[..., bands])).all() and not bright.warnings


def test_what_loses_nothing_gets_no_warning(read):
    mask = np.pad(np.full((10, 14), 255, np.uint8), 5)
    pyramid = io.BytesIO()
    with tifffile.TiffWriter(pyramid) as writer:
        writer.write(GREY)
        writer.write(GREY[::2, ::2], subfiletype=1)
    for content in (
        tiff(RNG.integers(0, 2**16, (20, 24), np.uint16)),
        tiff((GREY // 8 / 255).astype("f4")),
        encoded(np.dstack([rgb(GREY), mask])),
        pyramid.getvalue(),
    ):
        assert not read(content).warnings
    assert (read(pages(GREY[::2, ::2], GREY))[0] == rgb(GREY)).all()
    with pytest.raises(FerrymanError, match="different sizes"):
        read(pages(GREY, GREY[:9]))[0]


@pytest.mark.parametrize("write", [tiff, encoded, None])
@pytest.mark.parametrize("infrared", [CUBE[..., 3], CUBE[..., 3] // 8, np.full_like(GREY, 15)])
def test_infrared_is_not_taken_for_transparency(read, write, infrared):
    four = np.dstack([CUBE[..., :3], infrared])
    opened = (lambda **o: read(write(four), **o)) if write else lambda **o: load_images([four], **o)
    if write is encoded and not np.ptp(infrared):  # In a PNG, an even veil is what it says.
        assert opened()[0].min() > 235
    else:
        assert (all_bands(opened()) == four).all() and not opened().warnings
    assert (opened(bands="4,1,2")[0] == four[..., [3, 0, 1]]).all()


@pytest.mark.parametrize("write", [tiff, encoded])
def test_a_true_mask_is_laid_on_white(read, write):
    mask = np.pad(np.full((10, 14), 255, np.uint8), 5)
    found = all_bands(read(write(np.dstack([CUBE[..., :3], mask]))))
    assert (found == np.where(mask[..., None], CUBE[..., :3], 255)).all()


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "PNG"])
def test_one_file_of_many_frames_among_pictures_is_refused_by_name(tmp_path, kind):
    from ferryman.data.pixels import load_pixels
    from ferryman.data.resizing import WholeImage

    files = {f"{row:02}.png": encoded(GREY + row) for row in range(40)}
    folder = write_files(tmp_path, files | {"z.tif": pages(GREY, 255 - GREY, kind=kind)})
    assert [*ferryman.inspect(folder).unreadable] == ["z.tif"]
    for _ in range(2):
        with pytest.raises(FerrymanError, match=r"z\.tif.*frames.*--bands"):
            load_pixels(load_images(folder), WholeImage(8), on_disk=True)
    second = 4 if kind == "GIF" else 2
    assert (load_images(folder / "z.tif", bands=second)[0] == rgb(255 - GREY)).all()


def test_auto_is_one_range_that_gaps_and_hot_pixels_do_not_move(tmp_path):
    files = {}
    for row in range(4):
        values = (100 * (row + 1) + GREY / 25.5).astype("f4")
        values[0, :3], values[1], values[2] = (60_000, 400, 400), np.nan, -9999
        files[f"{row}.tif"] = tiff(values, extratags=[(42113, "s", 0, "-9999")])
    images = load_images(write_files(tmp_path, files), range="auto")
    assert [round(image[3:].mean() / 255 * 310 + 100, -1) for image in images] == pytest.approx(
        [105, 205, 305, 405], abs=5
    )
    assert not images[3][1:3].any()
    assert (load_images(tmp_path, range="auto", limit=1)[0] == images).all(axis=(1, 2, 3)).any()


def test_dicom_is_read_in_its_units(read):
    stored = GREY.astype("u2") * 4
    scan = dicom(stored, RescaleSlope=2, RescaleIntercept=-1024, WindowCenter=0, WindowWidth=10)
    assert (read(scan, "IM0001", range="-1024,1016")[0] == rgb(GREY)).all()
    assert np.abs(read(scan, "a.dcm")[0] - rgb(GREY).astype(int)).max() <= 1
    film = read(dicom(np.uint16(GREY / 255 * 4095), "MONOCHROME1"), "a.dcm")
    assert (film[0] == rgb(255 - GREY)).all() and not film.warnings
    frames = dicom(np.stack([stored, stored // 4]).astype("i2"))
    assert (read(frames, "a.dcm", bands=2, range="0,255")[0] == rgb(GREY)).all()
    assert (read(dicom(CUBE[..., :3].copy(), "RGB", 8), "a.dcm")[0] == CUBE[..., :3]).all()


def test_dicom_files_on_different_scales_share_one_range(tmp_path):
    values = GREY.astype("u2") * 16
    files = {f"{n}.dcm": dicom(values, RescaleSlope=n, RescaleIntercept=0) for n in (1, 3)}
    for options in ({}, {"range": "auto"}):
        low, high = (image.mean() for image in load_images(write_files(tmp_path, files), **options))
        assert high == pytest.approx(3 * low, rel=0.02)


def test_dicom_without_its_extra_names_it(read, monkeypatch):
    content = dicom(GREY, bits=8)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(FerrymanError, match=r"IM1.*\[dicom\]"):
        read(content, "IM1")[0]


@pytest.mark.parametrize("content", [THIRTEEN_BANDS["planar"], THIRTEEN_BANDS["interleaved"]])
@pytest.mark.parametrize("kept", [6, 100, -200])
def test_a_tiff_that_breaks_off_is_never_padded(read, content, kept):
    with pytest.raises(FerrymanError, match=r"a\.tif cannot be read"):
        read(content[:kept], bands=13)[0]


@pytest.mark.parametrize(
    "options",
    [{"bands": each} for each in ("0,1,2", "red", "", 1.5)]
    + [{"range": each} for each in ("9", "5,5", "9,1", "0,inf", "nan,1", True)],
)
def test_bad_options_are_named(options):
    with pytest.raises(FerrymanError, match=f"--{next(iter(options))} is"):
        load_images(CUBE[None], **options)


def no_data_tag(text):
    return {"extratags": [(42113, "s", 0, text, True)]}


LOWEST = float(np.finfo("f4").min)


@pytest.mark.parametrize(
    ("kind", "fill", "options"),
    [
        ("f4", LOWEST, no_data_tag("-3.4028234663852886e+38")),
        ("f4", LOWEST, no_data_tag("-3.40282e+38")),
        ("i2", 32767, no_data_tag("32767")),
        ("i2", 2001, no_data_tag("2001")),
        ("f4", np.nan, no_data_tag("nan")),
        ("f4", LOWEST, {}),
        ("f4", 9.96921e36, {}),
        ("f4", -9999, {}),
        ("i2", -32768, {}),
        ("u2", 65535, {}),
    ],
)
@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
def test_no_data_is_black_and_leaves_the_range_alone(read, kind, fill, options, photometric):
    values = (GREY.astype(float) * 16).astype(kind)
    clean = read(tiff(values, photometric=photometric))[0]
    values[:, :15] = fill
    holed = read(tiff(values, photometric=photometric, **options))
    assert (holed[0][:, 15:] == clean[:, 15:]).all() and not holed[0][:, :15].any()
    assert not holed.warnings


def test_a_saturated_spot_is_no_fill_value(read):
    values = GREY.astype("u2")
    values[8:12, 8:12] = 65535
    assert (read(tiff(values), range="0,255")[0][8:12, 8:12] == 255).all()


def test_a_jpeg_geotiff_with_a_mask_and_overviews(read):
    smooth = np.asarray(
        Image.fromarray(CUBE[:4, :4, :3]).resize((64, 64), Image.Resampling.BICUBIC)
    )
    known, file = np.tile(np.arange(64) >= 16, (64, 1)), io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        for step, kind in ((1, 0), (2, 1)):
            options = {"tile": (16, 16), "metadata": None}
            writer.write(smooth[::step, ::step], compression="jpeg", subfiletype=kind, **options)
            writer.write(known[::step, ::step], photometric="mask", subfiletype=kind + 4, **options)
    found = read(file.getvalue())[0].astype(int)
    assert np.abs(found - smooth)[:, 16:].mean() < 5 and not found[:, :16].any()


def test_a_palette_of_sixteen_bits(read):
    table = RNG.integers(0, 256, (3, 2**16)).astype("u2")
    indices = GREY.astype("u2") * 200
    content = tiff(indices, photometric="palette", colormap=table * 257)
    assert (read(content)[0] == table.T[indices]).all()


@pytest.mark.parametrize("implicit", [True, False])
@pytest.mark.parametrize("name", ["a.dcm", "IM1"])
def test_dicom_without_a_preamble(read, implicit, name):
    pydicom = pytest.importorskip("pydicom")
    whole, file = dicom(GREY.astype("u2") * 16), io.BytesIO()
    pydicom.Dataset(pydicom.dcmread(io.BytesIO(whole))).save_as(
        file, implicit_vr=implicit, little_endian=True
    )
    assert b"DICM" not in file.getvalue()[:132]
    for content in (file.getvalue(), whole[132:]):
        assert np.abs(read(content, name)[0] - rgb(GREY).astype(int)).max() <= 1


@pytest.mark.parametrize("options", [{}, {"range": "auto"}, {"range": "0,4095"}])
@pytest.mark.parametrize("padding", [0, 4095])
def test_dicoms_padding_is_black_under_every_option(read, options, padding):
    values = GREY.astype("u2") * 15 + 100
    values[:, :4] = padding
    content = dicom(values, "MONOCHROME1", PixelPaddingValue=padding)
    found = read(content, "a.dcm", **options)[0]
    assert (
        not found[:, :4].any() and np.corrcoef(found[:, 4:, 0].flat, GREY[:, 4:].flat)[0, 1] < -0.99
    )


HUGE = {
    "tiles": {"tile": (208, 208), "compression": "zlib"},
    "one strip": {},
    "strips": {"rowsperstrip": 37, "compression": "zlib"},
    "planes": {"tile": (256, 256), "planarconfig": "separate"},
    "big-endian": {"byteorder": ">"},
}


@pytest.mark.parametrize("layout", HUGE)
def test_a_huge_tiff_is_averaged_block_by_block(read, layout, monkeypatch):
    monkeypatch.setattr("ferryman.data.rasters.from_tiff._MOST_VALUES_AT_ONCE", 2**20)
    monkeypatch.setattr("ferryman.data.rasters.from_tiff._BLOCK_BYTES", 2**18)
    values = RNG.integers(1, 4096, (1539, 1602, 3), np.uint16)
    values[:3, :2] = 0
    stored = np.moveaxis(values, 2, 0) if layout == "planes" else values
    content = tiff(stored, photometric="rgb", **HUGE[layout], **no_data_tag("0"))
    monkeypatch.setattr(tifffile.TiffPage, "asarray", None)
    images = read(content, range="0,4095")
    means = np.ma.masked_equal(values, 0).reshape(513, 3, 534, 3, 3).mean(axis=(1, 3))
    assert np.abs(np.asarray(decode(images._to_decode(0), 100)) - means / 4095 * 255).max() < 0.51
    assert ferryman.inspect(images).sizes["width"]["max"] == 1602


@pytest.mark.parametrize("nested", [False, True])
def test_a_huge_tiff_is_read_from_its_pyramid(read, nested, monkeypatch):
    monkeypatch.setattr("ferryman.data.rasters.from_tiff._MOST_VALUES_AT_ONCE", 2**20)
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(np.full((2400, 2400), 10, "u1"), subifds=2 * nested, compression="zlib")
        for side, level in ((600, 20), (150, 30)):
            writer.write(np.full((side, side), level, "u1"), subfiletype=1)
    images = read(file.getvalue())
    assert (np.asarray(decode(images._to_decode(0), 100)) == 20).all() and (images[0] == 10).all()


@pytest.mark.parametrize(
    ("low", "high", "wanted"),
    [
        (90, 4000, [0, 4095]),
        (40, 1200, [0, 4095]),
        (0, 900, [0, 1023]),
        (300, 7000, [0, 8191]),
        (0, 250, [0, 255]),
        (-1000, 2000, [-1024, 3072]),
        (7100, 7900, [6912, 7936]),
        (0.02, 0.3, [0, 1]),
        (-0.9, 0.8, [-1, 1]),
    ],
)
def test_the_default_range_is_a_round_one(low, high, wanted):
    assert ferryman.inspect(RNG.uniform(low, high, (4, 20, 24, 1))[..., 0] - 1e-9).range == wanted


def test_a_band_on_another_scale_gets_its_own_range():
    stack = RNG.uniform(0, 1, (6, 20, 24, 4)) * [3000, 3000, 0.9, 3000]
    result = ferryman.inspect(stack)
    assert (result.n_bands, result.range) == (4, [0, 4095, 0, 4095, 0, 1, 0, 4095])
    assert (
        all_bands(load_images(stack, range=result.range)) == all_bands(load_images(stack))
    ).all()


def test_a_range_that_would_mostly_clip_is_refused_but_a_window_is_not():
    with pytest.raises(FerrymanError, match=r"--range 0,4095.*--range 0,16383"):
        load_images(RNG.integers(0, 2**14, (6, 20, 24), np.uint16), range="0,4095")
    scan = np.where(RNG.random((6, 20, 24)) < 0.7, -1000, 40) + RNG.normal(0, 20, (6, 20, 24))
    assert not load_images(scan.astype("i2"), range="-160,240").warnings
