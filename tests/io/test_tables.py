import doctest
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from napari_clusterseg.io.tables import read_tables
from napari_clusterseg.workflows.measure import measure_objects

CLEAN = "id,area,mean,class\nc1,120.5,-1033.25,a\nc2,98,2250.5,b\nc3,1500.75,0.125,a\n"
VALUES = [[120.5, -1033.25], [98, 2250.5], [1500.75, 0.125]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
MATRIX = np.random.default_rng(0).random((12, 5))
CLASSES = np.arange(12) % 3 + 1


@pytest.fixture
def read(tmp_path):
    def read(*texts, names=("cells.csv", "other.csv"), **options):
        paths = [tmp_path / name for name in names[: len(texts)]]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_tables(paths, **options)

    return read


@pytest.fixture
def read_mat(tmp_path):
    def read_mat(variables, **options):
        scipy.io.savemat(tmp_path / "a.mat", variables)
        return read_tables([tmp_path / "a.mat"], **options)

    return read_mat


def cell(*arrays):
    cells = np.empty(len(arrays), object)
    for at, array in enumerate(arrays):
        cells[at] = array
    return cells


SAME_AS_CLEAN = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "old line ends": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "capitals": CLEAN.replace("id", "ID").replace("class", "Class").replace("5,a", "5,A", 1),
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "title": "Cells; day 2\nExported,2024\n\n" + CLEAN,
    "group names": ",shape,intensity,\n" + CLEAN,
    "units": CLEAN.replace("class\n", "class\n,µm²,a.u.,\n"),
    "Windows letters in a heading": CLEAN.replace("area", "µm²").encode("cp1252"),
    "thousands commas": CLEAN.replace("1500.75", '"1,500.75"'),
    "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "decimal commas": "sep=;\n" + EUROPEAN,
    "thousands points": EUROPEAN.replace("1500", "1.500"),
    "thousands spaces": EUROPEAN.replace("1500", "1\N{NO-BREAK SPACE}500"),
    "numbers as names": CLEAN.replace("area,mean", "400,410"),
}


@pytest.mark.parametrize("habit", SAME_AS_CLEAN)
def test_a_spreadsheets_habits_change_nothing(read, habit):
    tables = read(SAME_AS_CLEAN[habit])
    assert tables.views["cells"].tolist() == VALUES
    assert tables.ids == ["c1", "c2", "c3"]
    assert tables.truth.tolist() == [1, 2, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("120.5", "n/a"), "'area' holds 'n/a'.* line 2"),
        (CLEAN.replace("120.5,-1033.25", ","), "'area' holds nothing on line 2"),
        (CLEAN.replace("98", "inf"), "'area' holds 'inf'.* line 3"),
        (CLEAN.replace("class", "remark"), "'remark' holds text.* line 2"),
        (CLEAN.replace(",b", ","), "'class' holds the true classes.* line 3"),
        (CLEAN + "Total,1719.25,1217.375,\n", "Line 5 sums up"),
        ("1,2\n2,3\n3,4\n4,5\n10,14\n", "Line 5 sums up"),
        ("a,b\n1.5 µm,1\n2.5 µm,3\n4 µm,3\n", "'a' holds text"),
        ("a;b\n1,234;5\n7;8\n", "'1,234' could have three decimals"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "Line 2 has 4 cells"),
        ("length\n1,5\n2,5\n3,25\n", "Line 2 has 2 cells"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.replace("c1", "é").encode("cp1252"), "UTF-8"),
        ("id,area\n", "fewer than two rows"),
        ("\n", "empty"),
    ],
)
def test_doubt_stops_with_the_file_and_the_cause(read, text, message):
    with pytest.raises(ValueError, match=f"cells.csv: .*{message}"):
        read(text)


@pytest.mark.parametrize(
    "save",
    [
        lambda path: np.savetxt(path, MATRIX),
        lambda path: np.savetxt(path, MATRIX, delimiter=",", header="a,b,c,d,e"),
        lambda path: pd.DataFrame(MATRIX).to_csv(path),
        lambda path: pd.DataFrame(MATRIX).to_csv(path, index=False),
        lambda path: pd.DataFrame(MATRIX).to_csv(path, header=False),
        lambda path: pd.DataFrame(MATRIX).assign(label=np.arange(12) * 7).to_csv(path),
        lambda path: pd.DataFrame(MATRIX).assign(ImageNumber=CLASSES, cluster=CLASSES).to_csv(path),
    ],
)
def test_headings_and_row_numbers_are_not_data(tmp_path, save):
    save(tmp_path / "a.TXT")
    tables = read_tables([tmp_path / "a.TXT"])
    assert_allclose(tables.views["a"], MATRIX)
    assert tables.truth is None


def test_a_nearly_empty_column_of_a_long_table_is_named(read):
    rows = [f"{at % 7},{at % 5}," for at in range(1001)]
    with pytest.raises(ValueError, match="'rare' holds nothing on line 3"):
        read("\n".join(["a,b,rare", "1,2,3", *rows]))


def test_notes_above_a_short_table_do_not_make_its_numbers_text(read):
    notes = "".join(f"Note {letter},\n" for letter in "abcde")
    tables = read(notes + "area,mean\n1.5,2\n4,3.5\n7,1\n")
    assert tables.views["cells"].tolist() == [[1.5, 2], [4, 3.5], [7, 1]]


def test_y_is_a_position_beside_x_and_else_the_classes(read):
    assert read("x,y\n5,1\n6,1\n9,2\n").truth is None
    assert read("size,y\n5,1\n6,1\n9,2\n").truth.tolist() == [1, 1, 2]


def test_the_user_can_name_the_classes_and_what_to_leave_out(read):
    tables = read(CLEAN.replace("class", "Kind"), truth="kind", ignore=["AREA"])
    assert tables.views["cells"].shape == (3, 1)
    assert tables.truth.tolist() == [1, 2, 1]
    assert len(tables.notes) == 4
    assert tables.notes[0] == "cells.csv has 1 feature(s): mean."
    with pytest.raises(ValueError, match=r"no column or variable 'size'.*area"):
        read(CLEAN, ignore=["size"])


def test_files_of_one_name_all_keep_their_views(read):
    tables = read(CLEAN, CLEAN, CLEAN, names=["a 3.csv", "a.csv", "a.txt"])
    assert len(tables.views) == 3


def test_files_are_paired_by_id(read):
    tables = read(CLEAN, "id,depth\nc3,30\nc1,10\nc2,20\n")
    assert tables.views["other"].tolist() == [[10], [20], [30]]
    with pytest.raises(ValueError, match="'c9' in one and 'c2'"):
        read(CLEAN, "id,depth\nc1,10\nc9,20\nc3,30\n")
    with pytest.raises(ValueError, match="2 and 3 rows"):
        read(CLEAN, "1\n5\n")


@pytest.mark.parametrize("text", ["7\n7\n9\n", "class\ncat\ncat\ndog\n", "cat\ncat\ndog\n"])
def test_a_file_of_classes_is_no_view(read, text):
    tables = read("1,2\n3,4\n5,7\n", text, names=["a.csv", "labels.csv"])
    assert list(tables.views) == ["a"]
    assert tables.truth.tolist() == [1, 1, 2]


LAYOUTS = {
    "cell": {"X": cell(MATRIX, MATRIX[:, :3]), "Y": CLASSES},
    "columns": {"data": cell(MATRIX.T, MATRIX.T[:3]), "truelabel": cell(CLASSES, CLASSES)},
    "variables": {"a": MATRIX, "b": sparse.csc_array(MATRIX[:, :3]), "gnd": CLASSES - 1, "k": 3},
    "struct": {"set": {"a": MATRIX, "b": MATRIX[:, :3], "labels": CLASSES}},
    "unusual name": {"X": MATRIX, "Y": MATRIX[:, :3], "s": CLASSES, "names": cell("p", "q", "r")},
    "one-hot": {"X": cell(MATRIX, MATRIX[:, :3]), "Y": np.eye(3)[CLASSES - 1]},
    "words": {"X": cell(MATRIX, MATRIX[:, :3]), "class": cell(*["ant", "bee", "cow"] * 4)},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_matlab_layouts(read_mat, layout):
    tables = read_mat(LAYOUTS[layout])
    first, second = tables.views.values()
    assert_array_equal(first, MATRIX)
    assert_array_equal(sparse.csr_array(second).toarray(), MATRIX[:, :3])
    assert_array_equal(tables.truth, CLASSES)


def test_without_classes_samples_lie_along_the_length_that_views_share(read_mat):
    tables = read_mat({"X": cell(MATRIX.T, MATRIX.T[:3])})
    assert [view.shape for view in tables.views.values()] == [(12, 5), (12, 3)]


def test_a_file_with_nothing_of_use_is_named_beside_another(tmp_path, read):
    scipy.io.savemat(tmp_path / "words.mat", {"remarks": cell("fine", "fine", "torn")})
    with pytest.raises(ValueError, match=r"other\.mat: It holds no matrix"):
        read(CLEAN, (tmp_path / "words.mat").read_bytes(), names=["cells.csv", "other.mat"])


def test_a_short_view_is_named_and_can_be_left_out(read_mat):
    variables = {"X": cell(MATRIX, MATRIX[:9]), "y": CLASSES}
    with pytest.raises(ValueError, match=r"X\{2\} has shape \(9, 5\)"):
        read_mat(variables)
    assert list(read_mat(variables, ignore=["X{2}"]).views) == ["X{1}"]


@pytest.mark.parametrize("length", [0, 100, 200])
def test_a_truncated_file_is_named(tmp_path, read, length):
    scipy.io.savemat(tmp_path / "whole.mat", {"X": MATRIX})
    with pytest.raises(ValueError, match=r"cut\.mat: It cannot be read"):
        read((tmp_path / "whole.mat").read_bytes()[:length], names=["cut.mat"])


def test_a_truncated_version_7_3_file_is_named(tmp_path, read):
    with h5py.File(tmp_path / "whole.mat", "w", userblock_size=512) as file:
        file["X"] = MATRIX
    with pytest.raises(ValueError, match=r"cut\.mat: It cannot be read"):
        read((tmp_path / "whole.mat").read_bytes()[:-100], names=["cut.mat"])


def test_a_small_file_that_claims_a_huge_matrix_is_refused(tmp_path):
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        file.create_dataset("X", (10**6, 10**6), float, chunks=(10, 10))
    with pytest.raises(ValueError, match="memory"):
        read_tables([tmp_path / "a.mat"])


@pytest.mark.parametrize(
    ("name", "n_samples", "widths", "n_classes"),
    [
        ("MSRC-v5", 210, [24, 576, 512, 256, 254], 7),
        ("MSRCV1", 210, [1302, 48, 512, 100, 256, 210], 7),
        ("prokaryotic", 551, [438, 3, 393], 4),
        ("3-sources", 169, [3560, 3631, 3068], 6),
        ("orl", 400, [1024], 40),
        ("BBCSport_gbs", 544, [3183, 3203], 5),
        ("synthetic_data", 200, [2, 2], 4),
    ],
)
def test_published_files_open_as_they_are(data_folder, name, n_samples, widths, n_classes):
    tables = read_tables([data_folder / "tables" / f"{name}.mat"])
    assert [view.shape for view in tables.views.values()] == [(n_samples, w) for w in widths]
    assert set(tables.truth) == set(range(1, n_classes + 1))


def test_ids_keep_their_spelling(read):
    assert read("size,id\n1.5,007\n2.5,010\n").ids == ["007", "010"]


def test_a_heading_may_have_two_lines(read):
    tables = read('id,"area\n(µm², mean)",depth\na,1.5,2\nb,2.5,4\n')
    assert tables.views["cells"].tolist() == [[1.5, 2], [2.5, 4]]


def test_the_docstrings_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert doctest.testmod(sys.modules[read_tables.__module__]) == (0, 3)


@pytest.mark.parametrize("axes", ["YX", "TYX"])
def test_measured_objects_are_clustered_by_what_they_are_and_not_where(tmp_path, axes):
    objects = np.zeros((2, 12, 60), int)[0 if axes == "YX" else ...]
    for at in range(6):
        objects[..., at % 2 : 4 + at, 10 * at + 1 : 10 * at + 5] = at + 1
    table = measure_objects(objects, axes=axes)
    table.to_csv(tmp_path / "a.csv")
    tables = read_tables([tmp_path / "a.csv"])
    traits = table.filter(regex="^(?!label|frame|centroid|touches_edge)")
    assert_allclose(tables.views["a"], traits)
    assert tables.truth is None


def test_true_and_false_are_one_and_zero(read):
    assert read("size,dead\n1.5,TRUE\n2.5,False\n").views["cells"].tolist() == [[1.5, 1], [2.5, 0]]


@pytest.mark.parametrize("text", ["a,b\n0,1\n0.5,2\n3,4", "Title\na,b\n0,1\n0.5,2\n3,4"])
def test_a_first_sample_that_counts_from_zero_is_no_header(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    assert read_tables([tmp_path / "t.csv"]).views["t"].tolist() == [[0, 1], [0.5, 2], [3, 4]]


def test_a_class_is_one_however_its_letters_are_encoded(tmp_path):
    text = "area,class\n1,é\n2,e\u0301\n5,A\n3,\N{FULLWIDTH LATIN SMALL LETTER A}"
    (tmp_path / "a.csv").write_text(text, "utf-8")
    assert read_tables([tmp_path / "a.csv"]).truth.tolist() == [2, 2, 1, 1]
