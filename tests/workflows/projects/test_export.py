import csv
import json
import shutil

import numpy as np
import PIL.Image
import pytest
import tifffile
import yaml
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from skimage.measure import points_in_poly

import napari_clusterseg as cs
from napari_clusterseg.cli import main
from napari_clusterseg.io.datasets.writers import WRITERS, unique_stems
from napari_clusterseg.io.writing import writing

CLASSES = ["=dark", "no", 'Straße: "a", b']
SHAPE = 36, 48
# Each differs from another only by its folder or its suffix.
NAMES = ["a.jpg", "a.png", "images/a.png", "images/deep.tif", "turned.jpg"]


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def table(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "photos"
    (folder / "images").mkdir(parents=True)
    for at, name in enumerate(NAMES):
        picture = np.random.default_rng(at).integers(20, 40, (*SHAPE, 3), np.uint8)
        picture[:, 16 + 3 * at :] += 170
        if name.endswith(".tif"):
            tifffile.imwrite(folder / name, picture * np.uint16(16), photometric="rgb")
        elif name == "turned.jpg":
            exif = PIL.Image.Exif()
            exif[274] = 6
            PIL.Image.fromarray(np.rot90(picture)).save(folder / name, exif=exif)
        else:
            PIL.Image.fromarray(picture).save(folder / name)
    with cs.Project.create(folder.with_suffix(".labels"), folder, CLASSES) as project:
        strokes, ring = np.zeros(SHAPE, np.uint8), np.zeros(SHAPE, bool)
        strokes[:, :8], strokes[:, -8:] = 1, 2
        project.paint("a.png", strokes)
        ring[4:14, 30:40], ring[7:10, 33:36], ring[30, 2] = True, False, True
        project.remove_object("turned.jpg", project.add_object("turned.jpg", ring, 3).number)
        for mask in (ring, np.roll(ring, 10, axis=0) & ~ring):  # They touch.
            project.add_object("turned.jpg", mask, 3)
        project.mark_done("turned.jpg")
        yield project


def exported(project, format, out, **options):
    """Each image's main file."""
    project.export(format, out, **options)
    rows = table(out / "images.csv")
    assert {row["image"]: row["status"] for row in rows} == {
        name: "finished" if name == "turned.jpg" else "predicted" for name in NAMES
    }
    return {row["image"]: out / row["file"] for row in rows}


def filled(points):
    centres = np.argwhere(np.ones(SHAPE))[:, ::-1] + 0.5
    return points_in_poly(centres, points).reshape(SHAPE)


def assert_is_upright_copy(path, project, name):
    with PIL.Image.open(path) as picture:
        assert 274 not in picture.getexif()
        assert np.abs(np.array(picture, int) - project.image(name)).mean() < 3


def test_masks(project, tmp_path):
    for name, path in exported(project, "masks", tmp_path).items():
        with PIL.Image.open(path) as mask:
            assert (mask.mode, mask.size[::-1]) == ("P", SHAPE)
            assert np.array_equal(mask, project.labels(name))
            assert f"#{bytes(mask.getpalette()[6:9]).hex()}" == project.classes[1].colour
    (ids,) = tmp_path.glob("objects/*")
    with PIL.Image.open(ids) as objects:
        assert np.unique(objects).tolist() == [0, 2, 3]
    names = [row["name"] for row in table(tmp_path / "classes.csv")]
    assert names == ["'=dark", *CLASSES[1:]]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_coco_decodes_exactly(project, tmp_path):
    files = {path: name for name, path in exported(project, "coco", tmp_path).items()}
    coco = COCO(tmp_path / "annotations.json")
    assert [each["name"] for each in coco.loadCats([1, 2, 3])] == CLASSES
    assert len(coco.imgs) == len(NAMES)
    for image in coco.imgs.values():
        name = files[path := tmp_path / "images" / image["file_name"]]
        assert_is_upright_copy(path, project, name)
        assert (image["status"] == "finished") == (name in project.done)
        labels, objects = np.zeros((2, *SHAPE), int)
        for annotation in coco.imgToAnns[image["id"]]:
            assert annotation["area"] == coco_masks.area(annotation["segmentation"])
            assert annotation["bbox"] == coco_masks.toBbox(annotation["segmentation"]).tolist()
            labels += coco.annToMask(annotation) * annotation["category_id"]
            objects += coco.annToMask(annotation) * (annotation["object_id"] or 0)
        assert np.array_equal(labels, project.labels(name))
        assert np.array_equal(objects, project.objects(name))


def test_yolo_has_the_layout_of_ultralytics(project, tmp_path):
    files = exported(project, "yolo", tmp_path)
    layout = yaml.safe_load((tmp_path / "data.yaml").read_text(encoding="utf-8"))
    assert layout["names"] == dict(enumerate(CLASSES))
    images = [path for part in ("train", "val") for path in (tmp_path / layout[part]).iterdir()]
    by_labels = {tmp_path / "labels" / p.parent.name / f"{p.stem}.txt": p for p in images}
    assert len(images) == len(by_labels) == len(NAMES)
    masks = {}
    for name, path in files.items():
        assert_is_upright_copy(by_labels[path], project, name)
        rows = [np.array(line.split(), float) for line in path.read_text().splitlines()]
        masks[name] = [filled(row[1:].reshape(-1, 2) * SHAPE[::-1]) for row in rows]
        labels = sum(mask * (row[0] + 1) for mask, row in zip(masks[name], rows, strict=True))
        assert np.array_equal(labels, project.labels(name))
    listed = table(tmp_path / "objects.csv")
    objects = sum(masks[row["image"]][int(row["line"]) - 1] * int(row["object"]) for row in listed)
    assert np.array_equal(objects, project.objects("turned.jpg"))


def test_labelme(project, tmp_path):
    for name, path in exported(project, "labelme", tmp_path).items():
        content = json.loads(path.read_bytes())
        assert (content["imageHeight"], content["imageWidth"]) == SHAPE
        assert content["flags"] == {"finished": name in project.done}
        assert (path.parent / content["imagePath"]).with_suffix(".json") == path
        assert_is_upright_copy(path.parent / content["imagePath"], project, name)
        shapes = [(filled(each["points"]), each) for each in content["shapes"]]
        labels = sum(mask * (CLASSES.index(each["label"]) + 1) for mask, each in shapes)
        objects = sum(mask * (each["group_id"] or 0) for mask, each in shapes)
        assert np.array_equal(labels, project.labels(name))
        assert np.array_equal(objects, project.objects(name))


def test_a_background_class_is_left_out(project, tmp_path):
    path = exported(project, "yolo", tmp_path, background="=dark")["a.png"]
    assert yaml.safe_load((tmp_path / "data.yaml").read_bytes())["names"][0] == "no"
    rows = [np.array(line.split(), float) for line in path.read_text().splitlines()]
    labels = sum(filled(row[1:].reshape(-1, 2) * SHAPE[::-1]) * (row[0] + 2) for row in rows)
    assert np.array_equal(labels, project.labels("a.png") * (project.labels("a.png") > 1))


def test_no_two_images_share_a_file_on_any_system():
    names = ["a.jpg", "A.png", "a.jpg.png", "b/c.png", "b_c.png", "d.ome.tif"]
    stems = unique_stems(names, "_")
    assert list(map(stems.get, names)) == ["a.jpg-2", "A.png", "a.jpg", "b_c.png", "b_c.png-2", "d"]


@pytest.mark.parametrize("format", WRITERS)
def test_a_second_export_leaves_nothing_stale_and_keeps_the_users_files(project, tmp_path, format):
    other, out = shutil.copytree(project.folder, tmp_path / "other"), tmp_path / "out"
    before = contents(other)
    assert project.export(format, out, images=other).n_predicted == len(NAMES)
    assert contents(other) == before
    (out / "notes.txt").write_text("mine")
    shutil.rmtree(other / "images")
    (other / "a.jpg").write_text("broken")
    with pytest.warns(cs.ClusterSegWarning, match="a.jpg"):
        project.export(format, out, images=other)
    with pytest.warns(cs.ClusterSegWarning):
        project.export(format, tmp_path / "fresh", images=other)
    assert contents(out).keys() == {"notes.txt", *contents(tmp_path / "fresh")}


def test_nothing_of_the_users_is_replaced(project, tmp_path):
    def refused(message, format, out, **options):
        before = contents(out)
        with pytest.raises((FileExistsError, ValueError), match=message):
            project.export(format, out, **options)
        assert contents(out) == before

    (tmp_path / "turned.json").write_text("mine")
    refused("turned.json is not from an export", "labelme", tmp_path)
    project.export("labelme", out := tmp_path / "out")
    refused("holds a labelme export", "coco", out)
    refused("another project or folder", "labelme", out, images=project.folder / "images")
    (out / "turned.json").write_text("corrected in labelme")
    refused("turned.json has been changed", "labelme", out)
    for pictures in (project.folder, project.folder / "images", project.folder.parent):
        refused("holds pictures", "masks", pictures)
    other = shutil.copytree(project.folder / "images", tmp_path / "other")
    for pictures in (other, project.folder / "images"):
        refused("holds pictures", "coco", pictures, images=other)
    refused("masks, coco, yolo", "voc", out)


def test_an_export_among_the_pictures_is_not_taken_for_pictures(project):
    project.export("coco", project.folder / "out")
    project.rescan()
    assert list(project.names) == NAMES
    shutil.rmtree(project.folder / "out")


def test_cancelling_leaves_the_earlier_export(project, tmp_path):
    def cancel(stage, done, total):
        if done == 2:
            raise cs.Cancelled

    project.export("masks", tmp_path / "out")
    before = contents(tmp_path)
    for out in ("out", "new"):
        with pytest.raises(cs.Cancelled):
            project.export("masks", tmp_path / out, background=1, progress=cancel)
    assert contents(tmp_path) == before
    assert not (tmp_path / "new").exists()


def test_the_next_export_removes_what_a_killed_one_left(project, tmp_path, monkeypatch):
    def stop(stage, done, total):
        if (stage, done) == ("Labelling", 2):
            raise cs.Cancelled

    with monkeypatch.context() as killed:
        killed.setattr(shutil, "rmtree", lambda *_, **__: None)
        with pytest.raises(cs.Cancelled):
            project.export("labelme", tmp_path / "out", progress=stop)
    assert contents(tmp_path / "out")
    for out in ("out", "fresh"):
        with writing(tmp_path / out / "notes.txt", overwrite=False) as draft:
            draft.write_text("being written meanwhile")
            project.export("labelme", tmp_path / out)
    assert contents(tmp_path / "out").keys() == contents(tmp_path / "fresh").keys()


def test_the_command(project, tmp_path, capsys):
    assert main(["export", str(project.path), "--format", "coco", "-o", str(tmp_path)]) == 0
    assert "1 finished and 4 predicted" in capsys.readouterr().out
    assert len(json.loads((tmp_path / "annotations.json").read_bytes())["images"]) == len(NAMES)
    assert main(["export", str(tmp_path), "-o", str(tmp_path / "out")]) == 2
