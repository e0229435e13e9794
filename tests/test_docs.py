"""Blocks marked `python`, `sh` or `toml` must work. Those marked `console` need your own data."""

import inspect
import re
import shlex

import pytest

import vlkit
from tests.samples import ROOT
from vlkit.training.captioner.recipe import CaptionerRecipe
from vlkit.training.run import read_recipe

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = [
    pytest.param(kind, code, id=f"{page.stem}-{kind}")
    for page in PAGES
    for kind, code in re.findall(r"```(python|sh|toml)\n(.*?)```", page.read_text("utf-8"), re.S)
]


@pytest.mark.parametrize("kind, code", BLOCKS)
def test_block_works(kind, code, vlkit, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    if kind == "python":
        exec(code, {})
    elif kind == "toml":
        (tmp_path / "recipe.toml").write_text(code)
        assert read_recipe(tmp_path / "recipe.toml", CaptionerRecipe).start_from == "scratch"
    else:
        for program, *arguments in map(shlex.split, code.splitlines()):
            assert program == "vlkit" and vlkit(*arguments).code == 0


def test_links_lead_somewhere():
    for page in [*PAGES, *(ROOT / "vlkit" / "pretrained").glob("*/README.md")]:
        for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
            assert (target := page.parent / (link or page.name)).exists(), f"{page.name}: {link}"
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in titles]
            assert anchor in anchors, f"{page.name}: {link}#{anchor}"


def test_bundled_weights_are_small_and_have_cards():
    folders = list((ROOT / "vlkit" / "pretrained").iterdir())
    assert sum(path.stat().st_size for folder in folders for path in folder.iterdir()) < 60e6
    assert all((folder / "README.md").exists() for folder in folders)


def test_the_files_that_the_architecture_names_exist():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    paths = re.findall(r"`(\w+/[\w/]+\.py)`", page)
    assert len(paths) > 20 and [p for p in paths if not (ROOT / "vlkit" / p).exists()] == []


@pytest.mark.parametrize("name", vlkit.__all__)
def test_the_api_reference_has_every_name_member_and_argument(name):
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    sections = dict(re.findall(r"### (\w+)\n(.*?)(?=\n##|\Z)", page, re.S))
    assert sections.keys() == set(vlkit.__all__)
    thing, wanted = getattr(vlkit, name), set()
    if inspect.isclass(thing):
        members = {m: getattr(thing, m) for m in vars(thing) if not m.startswith(("_", "model_"))}
        members.pop("start", None)  # how a resolver makes a conversation
        wanted = {*members, *inspect.get_annotations(thing)}
        for member in filter(inspect.isroutine, members.values()):
            wanted |= set(inspect.signature(member).parameters) - {"self"}
    assert wanted <= set(re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", sections[name]))))
