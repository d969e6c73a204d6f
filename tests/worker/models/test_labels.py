"""Labels as people keep them. The model's answer for each file is its class in RIGHT."""

import shutil
from functools import partial

import numpy as np
import pytest
import torch

from etdrift.checks.outputs.verdicts import judge_labels
from etdrift.errors import UserError
from etdrift.results import PredictionRow

CLASSES = ("yes", "no", "up")
RIGHT = {"no/007.npy": 1, "no/b é.npy": 1, "up/c.npy": 2, "yes/d.npy": 0}
ROWS = "yes/d.npy,0\nno/007.npy,1\nup/c.npy,2\nno/b é.npy,1\n"


@pytest.fixture
def metric(project):
    for name, label in RIGHT.items():
        (project.folder / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(project.folder / "data" / name, np.eye(3, dtype=np.float32)[label : label + 1])

    def load(content=None, name="labels.csv", **keys):
        labels = project.folder / (name if content else "data")
        if content:
            labels.write_bytes(content.encode() if isinstance(content, str) else content)
        model = project.returning(
            "Pair(), torch.ones(1, 3)", inputs=project.folder / "data", labels=labels, **keys
        )
        return model.metric.score([[sample.args[0]] for sample in model.methods[0].samples])

    return load


@pytest.mark.parametrize(
    "content",
    [
        ROWS,
        "file,label\n" + ROWS,
        "Keywords, second take\n\n,\nFile Name,Class\n" + ROWS + ",\n",
        "sep=;\r\n" + ROWS.replace(",", ";").replace("\n", "\r\n").replace("/", "\\").upper(),
        ("wav\tword\n" + ROWS.replace(",", "\t")).encode("utf-16"),
        b"\xef\xbb\xbf" + ROWS.encode(),
        "0,d\n1.0,7\n2,c\n1,b e\u0301\n",
        '"C:\\sets\\yes\\d.npy", 0\n./no/007.npy, 1\nc.npy, 2\nb é.npy, 1\nc.npy, 2\n',
        ",path,speaker,label\n0,d.npy,x,0\n1,007.npy,y,1\n2,c.npy,x,2\n3,b é.npy,y,1\n",
        "label\n1\n1\n2\n0\n",
        "Second take\nindex;label\n0;1\n1;1\n2;2\n3;0\n",
    ],
)
def test_a_table_gives_each_file_its_label(metric, content):
    assert metric(content) == 1


@pytest.mark.parametrize("content", [ROWS.replace(",", " "), "word\n1\n1\n2\n0"])
def test_a_text_file_too(metric, content):
    assert metric(content, "labels.txt") == 1


def test_names_go_by_the_classes(metric, project):
    named = "d.npy,YES\n007.npy,no\nc.npy,up\nb é.npy,no\n"
    assert metric(named, classes=CLASSES) == 1
    assert metric(named, classes=project.write("classes.txt", "yes\nno\nup\n")) == 1
    assert metric(classes=CLASSES) == 1


def test_an_empty_file_of_classes_is_not_taken_for_none(metric, project):
    with pytest.raises(UserError, match=r"classes.txt holds no classes"):
        metric(classes=project.write("classes.txt", "\n"))


def test_folders_with_no_classes_count_in_sorted_order(metric):
    assert metric() == 0  # no, up, yes


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (ROWS + "e.npy,1\n", {}, r"labels.csv, line 5: 'e.npy' is not among the `inputs`"),
        ("e.npy,1\n" + ROWS, {}, r"line 1: 'e.npy' is not among"),
        (
            "file,label\ne.npy,1\nf.npy,1\n",
            {},
            r"line 2: 'e.npy' is not among the `inputs`, which are such as",
        ),
        (ROWS.replace("up/c.npy,2\n", ""), {}, "labels 3 of the 4 files in `inputs`. Add a row for up/c.npy"),
        (ROWS + "c.npy,1\n", {}, "line 5: c.npy is '1', but '2' on line 3"),
        (ROWS.replace(",2", ","), {}, "line 3: up/c.npy has no label"),
        ("file,take,label\n" + ROWS.replace("\n", ",\n"), {}, "line 2: yes/d.npy has no label"),
        ("take;Class\n1;\n1;\n2;\n0;\n", {}, "line 2: it has no label"),
        ("file,label\n", {}, "labels.csv holds no labels"),
        (ROWS.replace(",2", ",3"), {}, "line 3: The label 3 is not one of the model's classes"),
        (ROWS.replace("\n", ",1\n"), {}, "line 1: it is not clear which column"),
        (ROWS.replace(",2", ",up"), {}, "line 3: .* list the model's `classes`"),
        (
            ROWS.replace(",2", ",upp"),
            {"classes": CLASSES},
            "line 3: 'upp' is not one of the `classes`. Did you",
        ),
        (ROWS, {"classes": ("yes", "no")}, "2 class names, and the model scores 3"),
        (ROWS.encode("cp1252"), {}, "line 4: this is not UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_line(metric, content, keys, message):
    with pytest.raises(UserError, match=message):
        metric(content, **keys)


def test_a_name_in_two_folders_is_ambiguous(metric, project):
    np.save(project.folder / "data/yes/c.npy", np.ones((1, 3), np.float32))
    with pytest.raises(UserError, match=r"line 3: 'c.npy' may be up/c.npy or yes/c.npy"):
        metric(ROWS.replace("up/", ""))


def test_a_users_metric_is_never_given_shifted_labels(metric, project):
    project.write("scores.py", "def first(outputs, labels):\n    return labels[0] == 'no'")
    first = project.ref("scores.py", "first")
    assert metric("Label\nno\nno\nup\nyes\n", "labels.txt", metric=first) == 1
    with pytest.raises(UserError, match=r"labels.txt: There are 5 labels for 4 samples"):
        metric("spoken\nno\nno\nup\nyes\n", "labels.txt", metric=first)


def test_a_files_label_is_for_each_of_its_samples(metric, project):
    np.save(project.folder / "data/up/c.npy", torch.eye(3)[[2, 0]].numpy())
    assert metric(ROWS) == 4 / 5


@pytest.mark.parametrize(
    ("labels", "answers", "at_chance"),
    [
        ("abcd" * 10, "aabbccdd" * 5, True),
        ("a" * 36 + "bbbb", "a" * 40, True),
        ("abcd" * 10, "abcd" * 5 + "bcda" * 5, False),
        ("ab", "ab", False),
        ("aa", "aa", False),
    ],
)
def test_eager_at_chance_is_said(labels, answers, at_chance):
    rows = [PredictionRow(0, None, 0, *pair, None, None) for pair in zip(labels, answers, strict=True)]
    assert [each.code for each in judge_labels(rows)] == ["at chance"] * at_chance


MEAN = "def mean(outputs, labels):\n    return sum(labels) / len(labels)"


def test_litter_is_no_class(metric, project):
    project.write("scores.py", MEAN)
    (project.folder / "data/__MACOSX/no").mkdir(parents=True)
    assert metric(metric=project.ref("scores.py", "mean")) == 3 / 4  # no, no, up, yes


@pytest.mark.parametrize("own_metric", [False, True])
def test_a_missing_class_folder_shifts_no_index(metric, project, own_metric):
    project.write("scores.py", MEAN)
    keys = {"metric": project.ref("scores.py", "mean")} if own_metric else {}
    shutil.rmtree(project.folder / "data/up")
    (project.folder / "data/__MACOSX").mkdir()
    with pytest.raises(UserError, match="2 class folders, and the model scores 3 classes"):
        metric(**keys)
    assert metric(classes=CLASSES, **keys) == (2 / 3 if own_metric else 1)


@pytest.mark.parametrize(
    ("names", "labels", "ambiguous"),
    [
        ("1 2 10", "0\n1\n2", "10.npy comes before 2.npy"),
        ("take9/a take10/a", "[0, 1]", "take10/a.npy comes before take9/a.npy"),
        ("01 02 10", "0\n1\n2", None),
        ("a a1 a-b a/b", "0\n1\n2\n0", None),
        ("1 2 10", "0\n1\n1", None),
        ("1 2 10", "1.npy 0\n2.npy 1\n10.npy 2", None),
    ],
)
def test_labels_by_position_need_files_in_one_order(project, names, labels, ambiguous):
    for name in names.split():
        (project.folder / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(project.folder / "data" / name, np.ones((1, 3), np.float32))
    path = project.write("labels.json" if "[" in labels else "labels.txt", labels)
    load = partial(project.returning, "Pair(), torch.ones(1, 3)", inputs=project.folder / "data", labels=path)
    if ambiguous:
        with pytest.raises(UserError, match=f"{ambiguous} as text, and after it by number"):
            load()
    else:
        assert len(load().metric.labels.values) == len(names.split())
