import pytest
import torch
import transformers

from benchmarks.random_models import TINY, save_tokenizer
from tests.samples import chats
from vlkit import ModelError
from vlkit.language.key_values import GrowingCache
from vlkit.language.token_tree import TokenTree
from vlkit.resolution.config import CrdgConfig
from vlkit.resolution.crdg import model as crdg_module
from vlkit.resolution.crdg.model import Crdg

HEADS = {"num_key_value_heads": 1, "head_dim": 16}


def build(family, options, folder):
    torch.manual_seed(0)
    sizes = TINY | {"vocab_size": save_tokenizer(folder), "initializer_range": 0.2}
    config = transformers.AutoConfig.for_model(family, **sizes | options)
    (model := transformers.AutoModelForCausalLM.from_config(config)).save_pretrained(folder)
    config = CrdgConfig(language_model=str(folder), window=0)
    return model.eval(), Crdg(config, torch.device("cpu"), torch.float32)


@pytest.mark.parametrize("family", ["mistral", "gemma2"])
@torch.inference_mode()
def test_a_sliding_window_model_reads_a_long_chat_as_it_would_itself(family, tmp_path, monkeypatch):
    monkeypatch.setattr(crdg_module, "repeatable_dtype", lambda device: torch.float32)
    model, crdg = build(family, HEADS | {"sliding_window": 400}, tmp_path)
    prompter = crdg.frozen().prompter
    lines = (line for turn in chats(1, length=80)[0].turns for line in prompter.lines(turn))
    ids = max((prompter.trunk(block).ids for block in prompter.blocks(lines)), key=len)
    states = crdg.catch_up(TokenTree(ids), GrowingCache())[:, -1]
    expected = model.base_model(torch.tensor([ids])).last_hidden_state[0]
    torch.testing.assert_close(states, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "family, options, cause",
    [
        ("bloom", {}, "ALiBi"),
        ("falcon", {"alibi": True}, "ALiBi"),
        ("mamba", {}, "recurrent"),
        ("gpt_neo", {"attention_types": [[["global", "local"], 1]], "num_layers": 2}, "local"),
        ("mistral", HEADS | {"sliding_window": 64}, "sliding_window is 64"),
    ],
)
def test_a_model_that_would_mix_mentions_up_is_refused(family, options, cause, tmp_path):
    with pytest.raises(ModelError, match=f"cannot be a resolver's language model.*{cause}"):
        build(family, options, tmp_path)
