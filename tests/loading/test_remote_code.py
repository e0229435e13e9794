import builtins
import importlib
import json

import pytest
import torch
import transformers
from safetensors.torch import save_file
from transformers.integrations import hub_kernels

from benchmarks.random_models import TINY, save_backbone, save_language_model, save_tokenizer
from vlkit.errors import ModelError
from vlkit.loading.backbone import BackboneName
from vlkit.loading.hub import load_weights
from vlkit.resolution.config import CrdgConfig, ReaderConfig
from vlkit.resolution.crdg.model import Crdg
from vlkit.resolution.requests.reader import Reader
from vlkit.text.encoder import TextEncoder

CPU = torch.device("cpu")
KERNELS = ["flash_attention_2", "kernels-community/flash-attn2"]


@pytest.fixture(autouse=True)
def nothing_is_asked(hub, monkeypatch):
    """Neither of the Hub, nor of a user who would say yes to running a model's code."""
    questions = []
    monkeypatch.setattr(builtins, "input", lambda question: questions.append(question) or "y")
    yield
    assert not hub.requests and not questions


def amend(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def embed(folder):
    return TextEncoder(BackboneName(name=str(folder)).fetch(), CPU)(["a cat"])


def plant_code(folder):
    """Returns a file that exists once the code has run."""
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w').close()")
    return folder / "ran"


def save_open_clip(folder, **text):
    import open_clip

    vision = {"image_size": 32, "patch_size": 16, "width": 64, "layers": 1}
    text = {"context_length": 16, "width": 32, "heads": 2, "layers": 1, "vocab_size": 1200} | text
    sizes = {"embed_dim": 16, "vision_cfg": vision, "text_cfg": text}
    text |= {"hf_tokenizer_name": "acme/model", "hf_model_pretrained": False}
    model = (open_clip.CustomTextCLIP if "hf_model_name" in text else open_clip.CLIP)(**sizes)
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": sizes}))
    save_tokenizer(folder)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("loader", ["AutoModelForCausalLM", "LlamaForCausalLM"])
def test_a_config_cannot_choose_a_kernel(tmp_path, kernel, loader):
    folder = save_language_model(tmp_path, tiny=True)
    amend(folder / "config.json", attn_implementation=kernel, experts_implementation="sonicmoe")
    config = load_weights(getattr(transformers, loader), folder).config
    assert config._attn_implementation == "sdpa" and config._experts_implementation != "sonicmoe"


def test_nor_can_the_config_of_a_tower(tmp_path):
    folder = save_backbone(tmp_path, "CLIP", tiny=True)
    expected, config = embed(folder), json.loads((folder / "config.json").read_text())
    kernel = {"attn_implementation": KERNELS[1]}
    towers = {name: config[name] | kernel for name in ("text_config", "vision_config")}
    amend(folder / "config.json", **towers, **kernel)
    assert torch.equal(embed(folder), expected)
    model = load_weights(transformers.AutoModel, folder)
    assert model.vision_model.config._attn_implementation == "sdpa"


@pytest.mark.parametrize("method", ["eetq", "mxfp4", "fp8"])
def test_weights_that_need_a_kernel_from_the_hub_are_refused(tmp_path, method):
    folder = save_language_model(tmp_path, tiny=True)
    amend(folder / "config.json", quantization_config={"quant_method": method})
    with pytest.raises(ModelError, match=f"quantised with {method}"):
        load_weights(transformers.AutoModelForCausalLM, folder)


@pytest.mark.parametrize("family", ["rwkv", "yoso", "mra"])
def test_a_model_that_fetches_kernels_as_it_is_built_is_never_built(tmp_path, monkeypatch, family):
    sizes = TINY | {"num_hidden_layers": 2, "vocab_size": 50}
    config = transformers.AutoConfig.for_model(family, **sizes)
    transformers.AutoModel.from_config(config).save_pretrained(folder := tmp_path / "model")
    transformers.BertConfig(**TINY).save_pretrained(tower := tmp_path / "tower")
    save_open_clip(tmp_path, hf_model_name=str(tower), hf_pooler_type="mean_pooler")
    config.save_pretrained(tower)
    module = importlib.import_module(f"transformers.models.{family}.modeling_{family}")
    for has in ("is_ninja_available", "is_torch_cuda_available", "is_cuda_platform"):
        monkeypatch.setattr(module, has, lambda: True, raising=False)
    monkeypatch.setattr(hub_kernels, "get_kernel", lambda name, **_: pytest.fail(name))
    for load in (
        lambda: embed(tmp_path),
        lambda: Crdg(CrdgConfig(language_model=str(folder)), CPU, torch.float32),
        lambda: Reader(ReaderConfig(encoder=str(folder)), CPU),
    ):
        with pytest.raises(ModelError, match=f"{family}, which may run code from the Hub"):
            load()


def test_pickled_weights_are_refused(tmp_path):
    folder = save_language_model(tmp_path, tiny=True)
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(ModelError, match="no safetensors weights"):
        load_weights(transformers.AutoModelForCausalLM, folder)


def test_a_tokenizer_without_its_vocabulary_is_refused(tmp_path):
    folder = save_backbone(tmp_path, "CLIP", tiny=True)
    for path in folder.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(ModelError, match="lacks its tokenizer"):
        embed(folder)


def test_open_clip_runs_no_tokenizer_of_a_models_own(tmp_path):
    save_open_clip(tmp_path, tokenizer_kwargs={"trust_remote_code": True})
    assert embed(tmp_path).shape == (1, 16)
    ran, own = plant_code(tmp_path), {"AutoTokenizer": ["own.Own", "own.Own"]}
    amend(tmp_path / "tokenizer_config.json", tokenizer_class="Own", auto_map=own)
    with pytest.raises(ModelError, match="code of its own"):
        embed(tmp_path)
    assert not ran.exists()


def test_open_clip_runs_no_kernel_or_code_for_a_transformers_text_tower(tmp_path):
    tower = tmp_path / "tower"
    transformers.BertConfig(**TINY, vocab_size=1200).save_pretrained(tower)
    save_open_clip(tmp_path, hf_model_name=str(tower), hf_pooler_type="mean_pooler")
    expected = embed(tmp_path)
    amend(tower / "config.json", attn_implementation=KERNELS[1])
    assert torch.equal(embed(tmp_path), expected)

    ran = plant_code(tower)
    amend(tower / "config.json", model_type="own", auto_map={"AutoConfig": "own.Own"})
    with pytest.raises(ModelError, match="code of its own"):
        BackboneName(name=str(tmp_path)).fetch().open_clip_model()
    assert not ran.exists()
