import gc
import json
import os
import shutil
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings
from PIL import Image
from playwright.sync_api import sync_playwright

from benchmarks.random_models import save_backbone, save_language_model
from tests.samples import (
    PHOTOS,
    chats,
    tiny_captioner_recipe,
    tiny_resolver_recipe,
    tiny_sentence_fields,
    write_shapes,
)
from vlkit import Captioner, Resolver
from vlkit.cli.app import main
from vlkit.training.captioner.recipe import CaptionerRecipe
from vlkit.training.captioner.stages import train_captioner
from vlkit.training.resolver.recipe import train_resolver
from vlkit.training.run import RunOptions, read_recipe

settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["VLKIT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def models_freed():
    """The command line all but turns the collector off, and a slow test may leave gigabytes."""
    thresholds, start = gc.get_threshold(), time.monotonic()
    yield
    gc.set_threshold(*thresholds)
    if time.monotonic() - start > 1:
        gc.collect()


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VLKIT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("VLKIT_DATA"):
        pytest.skip("VLKIT_DATA does not name the research data")
    return Path(os.environ["VLKIT_DATA"])


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    return str(save_backbone(tmp_path_factory.mktemp("backbone"), tiny=True))


@pytest.fixture(scope="session")
def language_model(tmp_path_factory):
    return str(save_language_model(tmp_path_factory.mktemp("language-model"), tiny=True))


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("shapes"), 24)


@pytest.fixture(scope="session")
def tiny_captioner(tmp_path_factory, backbone, shapes):
    folder = tmp_path_factory.mktemp("captioner")
    train_captioner(tiny_captioner_recipe(backbone, epochs=25), RunOptions(folder), [shapes])
    return folder


@pytest.fixture(scope="session")
def tiny_sentence_captioner(tmp_path_factory, backbone, language_model, shapes):
    fields = tiny_sentence_fields(backbone, language_model, tmp_path_factory.mktemp("names"), 25)
    folder = tmp_path_factory.mktemp("sentence-captioner")
    train_captioner(read_recipe(None, CaptionerRecipe, fields), RunOptions(folder), [shapes])
    return folder


@pytest.fixture(scope="session")
def tiny_resolver(tmp_path_factory, backbone, language_model):
    folder = tmp_path_factory.mktemp("resolver")
    train_resolver(tiny_resolver_recipe(backbone, language_model), RunOptions(folder), chats(6))
    return folder


@pytest.fixture(scope="session")
def captioner():
    return Captioner.from_pretrained()


@pytest.fixture(scope="session")
def resolver():
    return Resolver.from_pretrained()


@pytest.fixture
def chat(resolver):
    return resolver.conversation(PHOTOS)


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("there is no chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def vlkit(monkeypatch, capsys):
    """Run the real command line in this process, which saves importing torch each time."""
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["vlkit", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run
