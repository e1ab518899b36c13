import csv
import json
import shutil
import subprocess
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import ferryman
from ferryman import FerrymanError
from ferryman.data.scenes.scene import Scenes
from ferryman.models.maps.mapping import Mapper
from tests.helpers import SMALL_HEAD, TINY, encoded, write_files
from tests.scenes import (
    COVERS,
    NORTH,
    UTM,
    WEST,
    landscape,
    write_geotiff,
    write_points,
    write_scenes,
    write_slide,
)


@pytest.fixture(scope="module")
def site(tmp_path_factory, run):
    folder = tmp_path_factory.mktemp("site")
    scenes, points = write_scenes(folder / "scenes", range(3)), folder / "points.csv"
    write_points(points, range(3))
    return folder, ferryman.fit(scenes, labels=points, encoder=run, out=folder / "model")


@pytest.fixture(scope="module")
def model(site):
    return site[1].out


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_points_imply_a_map_that_is_measured_on_held_out_scenes(site):
    fitted = site[1]
    assert (fitted.task, fitted.classes, fitted.groups.by) == ("map", [*COVERS], "scene")
    assert fitted.interval["low"] < fitted.cross_validation[fitted.method] > 0.9
    assert min(fitted.iou.values()) > 0.8


def test_a_new_scene_gets_its_map_and_its_areas(model, tmp_path):
    scenes, truth = write_scenes(tmp_path / "new", [7]), landscape(7)[1]
    labels = write_points(tmp_path / "points.csv", [7], 60)
    found = ferryman.predict(
        scenes, model=model, labels=labels, maps=tmp_path / "maps", out=tmp_path / "a.csv"
    )
    written = np.array(Image.open(tmp_path / "maps/s7.png"))
    assert (written == truth).mean() > 0.96 and found.accuracy > 0.9 and found.n_scored == 60
    areas = {row["label"]: int(row["pixels"]) for row in rows_of(tmp_path / "a.csv")}
    assert areas == dict(zip(COVERS, np.bincount(written.ravel())[1:], strict=True))
    in_memory = ferryman.load_model(model).predict(landscape(7)[0])
    np.testing.assert_array_equal(in_memory.maps[0], written)


def test_a_map_does_not_depend_on_the_blocks_that_it_is_made_in(model):
    (scene,) = Scenes(ferryman.load_images(landscape(5, (600, 300))[0][None]))
    probabilities = ferryman.load_model(model).mapper().on(scene)
    halves = [probabilities((a, 0, b, 300), (b - a, 300)) for a, b in ((0, 233), (233, 600))]
    np.testing.assert_allclose(np.dstack(halves), probabilities(scene.box, scene.size), atol=2e-4)


def test_a_run_that_was_stopped_continues_with_the_same_result(model, tmp_path):
    scenes = write_files(tmp_path / "in", {"wide.png": encoded(landscape(5, (1100, 40))[0])})
    real, made = Mapper.block, []

    def block(*arguments):
        if len(made) == 2 and not (tmp_path / "go on").exists():
            raise KeyboardInterrupt
        made.append(arguments[3].start)
        return real(*arguments)

    with mock.patch.object(Mapper, "block", staticmethod(block)):
        with pytest.raises(KeyboardInterrupt):
            ferryman.predict(scenes, model=model, maps=tmp_path / "maps")
        (tmp_path / "go on").touch()
        ferryman.predict(scenes, model=model, maps=tmp_path / "maps")
    assert made == [0, 512, 1024]
    whole = ferryman.load_model(model).predict(scenes).maps[0]
    np.testing.assert_array_equal(Image.open(tmp_path / "maps/wide.png"), whole)
    assert not [*(tmp_path / "maps").glob(".*")]


def test_a_scene_with_coordinates_gets_a_geotiff_on_its_grid(model, tmp_path):
    pixels, truth = landscape(4)
    pixels[:30] = 0
    scene = write_geotiff(tmp_path / "in/a.tif", pixels, nodata=0)
    ferryman.predict(scene, model=model, maps=tmp_path / "maps", out=tmp_path / "areas.csv")
    import rasterio

    with rasterio.open(scene) as given, rasterio.open(tmp_path / "maps/a.tif") as made:
        assert (made.crs, made.transform, made.shape) == (given.crs, given.transform, given.shape)
        assert made.nodata == 0 and len({made.colormap(1)[n] for n in (1, 2, 3)}) == 3
        values = made.read(1)
    assert not values[:30].any() and (values[30:] == truth[30:]).mean() > 0.96
    assert (
        sum(float(row["square_metres"]) for row in rows_of(tmp_path / "areas.csv"))
        == 160 * 90 * 100
    )
    if shutil.which("gdalinfo"):
        told = json.loads(subprocess.check_output(["gdalinfo", "-json", tmp_path / "maps/a.tif"]))
        assert told["metadata"]["IMAGE_STRUCTURE"]["LAYOUT"] == "COG"


def test_scenes_are_resampled_to_the_pixel_size_of_the_model(run, tmp_path):
    scene = write_geotiff(tmp_path / "s0.tif", landscape(0)[0])
    points = write_points(tmp_path / "points.csv", [0], 90, "tif")
    fitted = ferryman.fit(scene, labels=points, encoder=run, out=tmp_path / "model")
    assert fitted.groups.by == "block"
    finer = write_geotiff(tmp_path / "finer.tif", landscape(1)[0].repeat(2, 0).repeat(2, 1), 5)
    model = ferryman.load_model(fitted.out)
    assert model.scale.zoom_for(Scenes(ferryman.load_images(finer))[0]) == pytest.approx(1)
    assert (model.predict(finer).maps[0][::2, ::2] == landscape(1)[1]).mean() > 0.95
    with pytest.raises(FerrymanError, match="pixels of 500 m, which is too coarse"):
        model.predict(write_geotiff(tmp_path / "coarse.tif", landscape(1)[0], 500))


def squares(truth):
    for top, left in np.ndindex(3, 4):
        x, y = 40 * left + 4, 40 * top + 4
        yield (
            COVERS[truth[y, x] - 1],
            np.array([[x, y], [x + 32, y], [x + 32, y + 32], [x, y + 32], [x, y]]),
        )


@pytest.mark.parametrize("form", ["geojson", "shp", "gpkg", "qupath", "mask", "map"])
def test_every_form_of_labels_gives_the_true_map(form, run, tmp_path):
    pixels, truth = landscape(0)
    scene = write_geotiff(tmp_path / "s0.tif", pixels)
    labels, (names, rings) = tmp_path / f"labels.{form}", zip(*squares(truth), strict=True)
    if form == "qupath":
        scene, labels = write_scenes(tmp_path / "in", [0]), tmp_path / "s0.geojson"
        shapes = ({"type": "Polygon", "coordinates": [ring.tolist()]} for ring in rings)
        stated = ({"name": "note", "classification": {"name": name}} for name in names)
        pairs = zip(shapes, stated, strict=True)
        labels.write_text(
            json.dumps([{"type": "Feature", "geometry": g, "properties": p} for g, p in pairs])
        )
    elif form == "mask":
        files = {"s0.png": encoded(truth), "classes.txt": "\n".join(COVERS)}
        labels = write_files(tmp_path / "masks", files)
    elif form == "map":
        labels = write_geotiff(tmp_path / "cover/coarser.tif", truth[::4, ::4], 40)
    else:
        import pyogrio
        import shapely
        from rasterio.warp import transform

        crs = {"geojson": "EPSG:4326", "shp": "EPSG:3857", "gpkg": UTM}[form]
        world = (transform(UTM, crs, WEST + 10.0 * r[:, 0], NORTH - 10.0 * r[:, 1]) for r in rings)
        shapes = shapely.to_wkb([shapely.Polygon(np.column_stack(each)) for each in world])
        fields = [np.array(names, object)], ["class"]
        pyogrio.raw.write(labels, shapes, *fields, geometry_type="Polygon", crs=crs)
    fitted = ferryman.fit(scene, labels=labels, encoder=run, out=tmp_path / "model")
    assert fitted.classes == (["1", "2", "3"] if form == "map" else [*COVERS])
    assert (ferryman.load_model(fitted.out).predict(scene).maps[0] == truth).mean() > 0.95


def test_clicks_that_were_chosen_to_teach_do_not_measure(site, run, tmp_path):
    points = write_points(tmp_path / "points.csv", range(3), chosen="proposed")
    fitted = ferryman.fit(site[0] / "scenes", labels=points, encoder=run, out=tmp_path / "model")
    assert fitted.interval is None and "cannot be told" in str(fitted)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("s0.png,900,5,sand", r"\(900, 5\) lies outside s0.png"),
        ("s0.png,left,5,sand", "x is 'left'"),
        ("other.png,5,5,sand", "no row names exactly one scene"),
        ("s0.png,5,5,sand\ns0.png,5.2,5,crop", "as both 'sand' and 'crop'"),
        ("s0.png,5,5,sand", "1 class .* a map needs 2"),
    ],
)
def test_faulty_points_are_refused_by_name(row, message, site, run, tmp_path):
    (points := tmp_path / "points.csv").write_text(f"id,x,y,label\n{row}\n")
    with pytest.raises(FerrymanError, match=f"points.csv.*{message}"):
        ferryman.fit(site[0] / "scenes", labels=points, task="map", encoder=run, out=tmp_path / "m")


def test_a_classifier_of_tiles_maps_a_slide_and_skips_its_glass(run, tmp_path):
    pixels, truth = landscape(2, (640, 320), 64)
    corners = [(y, x) for y in range(0, 320, 32) for x in range(0, 640, 96)]
    files = {
        f"{COVERS[truth[y, x] - 1]}/{y}-{x}.png": encoded(pixels[y : y + 32, x : x + 32])
        for y, x in corners
    }
    fitted = ferryman.fit(
        write_files(tmp_path / "tiles", files), encoder=run, groups="none", out=tmp_path / "m"
    )
    pixels[:, 320:] = 244
    slide = write_slide(tmp_path / "slide.tiff", pixels)
    found = ferryman.predict(slide, model=fitted.out, maps=tmp_path / "maps")
    values = np.array(Image.open(tmp_path / "maps/slide.png"))
    assert not values[:, 340:].any() and (values[:, :320] == truth[:, :320]).mean() > 0.95
    assert sum(each.square_metres for each in found.areas) == pytest.approx(
        np.count_nonzero(values) * 0.25e-12
    )


def test_an_audit_and_a_monitor_take_a_map_model(site, model, tmp_path):
    scenes, new = site[0] / "scenes", write_scenes(tmp_path / "new", range(4, 7))
    dark = {f"d{n}.png": encoded(landscape(n)[0] // 5) for n in range(4, 7)}
    targets = [new, write_files(tmp_path / "dark", dark)]
    calm, moved = ferryman.audit(
        source=scenes, target=targets, model=model, out=tmp_path / "a"
    ).targets
    assert calm.estimate.accuracy > 0.85 and moved.drift.effect > 5 * abs(calm.drift.effect)
    ferryman.monitor.start(scenes, out=tmp_path / "watch", model=model)
    assert not ferryman.monitor.add(tmp_path / "watch", new).alert


def test_pretraining_cuts_scenes_into_windows(tmp_path):
    scene = write_geotiff(tmp_path / "in/a.tif", landscape(0, (640, 320))[0])
    found = ferryman.pretrain(scene, out=tmp_path / "run", steps=2, recipe=SMALL_HEAD, **TINY)
    assert any("50 windows of 64 pixels" in each for each in found.warnings)
