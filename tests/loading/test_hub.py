import shutil
from dataclasses import replace
from pathlib import Path

import httpx2
import pytest
import torch
import transformers
from huggingface_hub import constants, hf_hub_download, snapshot_download

from benchmarks.random_models import TINY
from tests.samples import shape
from vlkit import Captioner, Resolver
from vlkit.errors import DataError, ModelError
from vlkit.loading.backbone import BackboneName
from vlkit.loading.hub import fetch, pin, revision_of
from vlkit.loading.model_folder import read_config
from vlkit.resolution.config import ReaderConfig, ResolverConfig
from vlkit.resolution.models import Models
from vlkit.resolution.requests.fit import Fit
from vlkit.resolution.requests.reader import Reader

NAME = "acme/model"
FILES = {"config.json": b"{}", "model.safetensors": b"old", "tokenizer.json": b"words"}
NEWER = FILES | {"model.safetensors": b"new"}
WEIGHTS = ["config.json", "model.safetensors"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def one_by_one(names):
    """As transformers fetches most files. It leaves no list of the others."""
    for name in names:
        hf_hub_download(NAME, name)


def together(names):
    snapshot_download(NAME, allow_patterns=names)


def unplugged(request):
    raise httpx2.ConnectError("Name or service not known")


def answering(status, only="", **headers):
    headers = {f"X-Error-{name}": value for name, value in headers.items()}
    return lambda request: only in request.url.path and httpx2.Response(status, headers=headers)


def test_only_data_is_fetched_and_only_once(hub):
    hub.push(FILES | {"model.py": b"code", "pytorch_model.bin": b"pickle", "onnx/a.json": b"[]"})
    assert contents(fetch(NAME)) == FILES
    hub.requests.clear()
    assert contents(fetch(NAME)) == FILES and not hub.requests


def test_a_timeout_of_years_is_cut_to_what_a_socket_can_wait(hub, monkeypatch):
    hub.push(FILES)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**9)
    waits = []
    hub.interfere = lambda request: waits.append(request.extensions["timeout"]["connect"] or 0)
    assert contents(fetch(NAME)) == FILES and 10**6 < max(waits) < 2**31 / 1000


@pytest.mark.parametrize("begin", [one_by_one, together])
@pytest.mark.parametrize("is_pinned", [False, True])
def test_a_partly_filled_cache_is_completed_at_its_own_commit(hub, begin, is_pinned):
    commit = hub.push(FILES)
    begin(WEIGHTS)
    hub.push(NEWER)
    hub.requests.clear()
    assert contents(fetch(NAME, commit if is_pinned else None)) == FILES
    assert hub.downloaded == ["tokenizer.json"]
    hub.requests.clear()
    assert contents(fetch(NAME, commit if is_pinned else None)) == FILES and not hub.requests


def test_a_cache_without_weights_holds_no_one_to_its_commit(hub):
    hub.push(FILES)
    one_by_one(["config.json"])
    hub.push(NEWER)
    assert contents(fetch(NAME)) == NEWER


def test_a_cache_that_cannot_be_checked_still_works_offline(hub, caplog):
    hub.push(FILES)
    one_by_one(FILES)
    hub.interfere, hub.requests = unplugged, []
    assert contents(fetch(NAME)) == FILES and "cannot be reached" in caplog.text
    assert len(hub.requests) == 1  # with no waiting to try again


def test_files_that_are_known_to_be_missing_are_named_offline(hub, monkeypatch):
    hub.push(FILES)
    together(WEIGHTS)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ModelError, match=r"lacks tokenizer\.json.*HF_HUB_OFFLINE"):
        fetch(NAME)


def test_a_revision_is_named_either_way(hub):
    old = hub.push(FILES, "v1")
    hub.push(NEWER)
    assert contents(fetch(NAME)) == NEWER
    for folder in (fetch(NAME, "v1"), fetch(f"{NAME}@v1"), fetch(f"{NAME}@{old}", old)):
        assert contents(folder) == FILES
    assert pin(f"{NAME}@v1", folder) == (NAME, old)
    backbone = BackboneName(name=f"{NAME}@v1").fetch()
    assert (backbone.name, backbone.revision) == (NAME, old)  # the key of stored features
    with pytest.raises(ModelError, match="two revisions"):
        fetch(f"{NAME}@v1", "main")


@pytest.mark.parametrize("head, tiny", [(Captioner, "tiny_captioner"), (Resolver, "tiny_resolver")])
def test_both_heads_take_a_revision(hub, request, head, tiny):
    local = request.getfixturevalue(tiny)
    commit = hub.push({p.name: p.read_bytes() for p in local.iterdir() if p.is_file()}, "v1")
    hub.push(NEWER)
    assert head.from_pretrained(NAME, revision="v1").folder.name == commit
    with pytest.raises(ModelError, match="no such branch"):
        head.from_pretrained(NAME, revision="v2")
    for name in (None, local):
        with pytest.raises(DataError, match="a model on the Hub"):
            head.from_pretrained(name, revision="v1")


def test_naming_a_branch_refreshes_the_cache(hub):
    hub.push(FILES)
    fetch(NAME)
    hub.push(NEWER)
    assert contents(fetch(NAME)) == FILES
    assert contents(fetch(f"{NAME}@main")) == NEWER
    hub.interfere = unplugged
    assert contents(fetch(NAME)) == contents(fetch(f"{NAME}@main")) == NEWER


@pytest.mark.parametrize(
    "part, key, cause",
    [
        ("crdg", "language_model", "the language model"),
        ("reader", "encoder", "the reader's encoder"),
        ("backbone", "name", "the backbone"),
    ],
)
def test_answers_are_not_resumed_after_an_unpinned_model_was_updated(
    hub, vlkit, tiny_resolver, tmp_path, monkeypatch, part, key, cause
):
    monkeypatch.chdir(tmp_path)
    (tokenizer := transformers.BertTokenizer()).save_pretrained("bert")
    bert = transformers.BertConfig(vocab_size=len(tokenizer), **TINY)
    transformers.BertModel(bert).save_pretrained("bert")
    config, cpu = read_config(tiny_resolver, "resolver", ResolverConfig), torch.device("cpu")
    models, reader = (
        Models.load(tiny_resolver, config, cpu),
        Reader(ReaderConfig(encoder="bert"), cpu),
    )
    fields = config.model_dump() | {"reader": reader.config.model_dump()}
    hub.push(files := contents(Path(fields[part][key])))
    fields[part][key] = NAME
    Path("model").mkdir()
    config = ResolverConfig.model_validate(fields)
    replace(models, config=config, reader=reader, fit=Fit(models.nouns)).save(Path("model"))
    shape("red").save("a.png")
    Path("chat.txt").write_text("Ana: >>the red box<<\n")

    command = "resolve chat.txt --images a.png --model model -o out --resume".split()
    assert vlkit(*command).code == vlkit(*command).code == 0
    hub.push(files | {"news.txt": b"updated"})
    fetch(f"{NAME}@main")
    assert f"cannot resume out: {cause} differed" in vlkit(*command).err


def test_a_refresh_that_fails_half_way_leaves_the_old_model(hub, caplog):
    hub.push(FILES)
    fetch(NAME)
    hub.push(NEWER)
    refuse = answering(403, only="model.safetensors")
    hub.interfere = lambda request: request.method == "GET" and refuse(request)
    assert contents(fetch(f"{NAME}@main")) == FILES and "403" in caplog.text
    assert contents(fetch(NAME)) == FILES


@pytest.mark.parametrize(
    "name, token, interfere, cause",
    [
        ("acme/modle", None, None, "no such model.*spelling"),
        ("acme/modle", "hf_good", None, "no such model.*spelling"),
        (f"{NAME}@v9", None, None, "no such branch, tag or commit"),
        ("./runs/best", None, None, "not a folder.*not the name of a model"),
        (NAME, None, answering(401, "/resolve/", Code="GatedRepo"), "gated.*/acme/model.*log"),
        (NAME, "hf_good", answering(403, "/resolve/", Code="GatedRepo"), "gated"),
        (NAME, "hf_bad", answering(401), "refused your token.*HF_TOKEN"),
        (
            NAME,
            "hf_bad",
            answering(401, Message="Invalid credentials in Authorization header"),
            "refused your token",
        ),
        (NAME, "hf_narrow", answering(403, Message="No read access"), "403.*No read access"),
        (NAME, None, answering(503), "503.*later"),
        (NAME, None, unplugged, "is not cached.*cannot be reached.*not known"),
    ],
)
def test_a_failed_download_says_why(hub, monkeypatch, name, token, interfere, cause):
    hub.push(FILES)
    hub.interfere = interfere or hub.interfere
    if token:
        monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(ModelError, match=cause) as caught:
        fetch(name)
    message = str(caught.value)
    assert name in message and "\n" not in message and "hf_" not in message


def test_offline_mode_is_named(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ModelError, match="is not cached.*HF_HUB_OFFLINE"):
        fetch(NAME)
    assert not hub.requests


def test_a_folder_may_have_an_at_sign_in_its_name(tmp_path):
    (folder := tmp_path / "model@2").mkdir()
    assert fetch(str(folder)) == folder and pin(str(folder), folder) == (str(folder), None)
    assert BackboneName(name=str(folder)).fetch().name == str(folder)


@pytest.mark.parametrize("place", ["snapshots/best", f"models--acme--model/snapshots/{'a' * 40}"])
def test_a_local_model_under_snapshots_is_known_by_its_content(hub, tmp_path, place):
    hub.push(FILES)
    folder = shutil.copytree(fetch(NAME), tmp_path / place)
    before = revision_of(folder)
    (folder / "model.safetensors").write_bytes(b"tuned")
    assert revision_of(folder) != before


@pytest.mark.parametrize("has_links", [True, False])
def test_a_hub_model_is_known_by_its_commit(hub, monkeypatch, has_links):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_SYMLINKS", not has_links)
    commit = hub.push(FILES)
    folder = fetch(NAME)
    assert (folder / "config.json").is_symlink() == has_links and revision_of(folder) == commit
    if has_links:  # also when it is named by its path in someone else's cache
        monkeypatch.setattr(constants, "HF_HUB_CACHE", "elsewhere")
        assert revision_of(folder) == commit
