import json

import pytest

from etdrift.errors import UserError
from etdrift.report.site.folder import site_folder

NAMES = ("assets/pages.css", "assets/pages.js", "runs/1.html", "index.html")


def build(path, text, names=NAMES):
    with site_folder(path, "edition") as folder:
        for name in names:
            folder.write(name, text)


def everything(path):
    return {each: each.is_file() and each.read_bytes() for each in path.rglob("*")}


@pytest.mark.parametrize("name", ["assets/pages.css", "assets/theme.js", "assets/charts.js", "index.html"])
@pytest.mark.parametrize("is_link", [False, True])
def test_a_folder_with_a_namesake_is_refused_untouched(tmp_path, name, is_link):
    (tmp_path / "assets").mkdir()
    (tmp_path / ("real" if is_link else name)).write_text("mine")
    if is_link:
        (tmp_path / name).symlink_to(tmp_path / "real")
    before = everything(tmp_path)
    with pytest.raises(UserError, match=f"{name} that etdrift did not write"):
        build(tmp_path, "new")
    assert everything(tmp_path) == before


@pytest.mark.parametrize("edit", [lambda _: "mine", lambda old: old + "mine", lambda old: "mine" + old])
def test_an_edited_file_is_neither_replaced_nor_deleted(tmp_path, edit):
    (tmp_path / ".nojekyll").write_text("mine")
    build(tmp_path, "old")
    for name in ("assets/pages.css", "runs/1.html"):
        (tmp_path / name).write_text(edit((tmp_path / name).read_text()))
    with pytest.raises(UserError, match="edited since"):
        build(tmp_path, "new")
    build(tmp_path, "new", ["index.html"])
    assert all(
        "mine" in (tmp_path / name).read_text() for name in ("assets/pages.css", "runs/1.html", ".nojekyll")
    )
    assert sorted(each.name for each in (tmp_path / "assets").iterdir()) == ["pages.css"]


def test_a_site_goes_on_after_a_kill_and_without_its_manifest(tmp_path):
    with pytest.raises(KeyboardInterrupt), site_folder(tmp_path, "edition") as folder:
        folder.write("assets/pages.css", "first\r\n")
        raise KeyboardInterrupt
    build(tmp_path, "second")
    (tmp_path / ".etdrift-site.json").unlink()
    build(tmp_path, "third")
    assert all((tmp_path / name).read_text().startswith("third") for name in NAMES)


def test_a_site_whose_files_are_not_signed_goes_on(tmp_path):
    listed = (*NAMES, "runs/dropped.html")
    for name in (*listed, "runs/unlisted.html", "runs/mine.html"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("as 0.2 wrote it")
    (tmp_path / ".etdrift-site.json").write_text(json.dumps(dict.fromkeys(listed, "0123456789abcdef")))
    build(tmp_path, "new", (*NAMES, "runs/unlisted.html"))
    assert all((tmp_path / name).read_text().startswith("new") for name in NAMES)
    assert sorted(each.name for each in (tmp_path / "runs").iterdir()) == [
        "1.html",
        "mine.html",
        "unlisted.html",
    ]
