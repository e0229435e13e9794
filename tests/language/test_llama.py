import random

import pytest
import torch
import transformers

from benchmarks.random_models import TINY, save_tokenizer
from vlkit.language.key_values import GrowingCache
from vlkit.language.token_tree import TokenTree
from vlkit.resolution.config import CrdgConfig
from vlkit.resolution.crdg import model as crdg_module
from vlkit.resolution.crdg.model import Crdg
from vlkit.runtime.hardware import choose_device, repeatable_dtype

CPU = torch.device("cpu")
in_bfloat16 = pytest.mark.skipif(
    repeatable_dtype(choose_device()) != torch.bfloat16, reason="the CRDG runs in float32 here"
)


@pytest.fixture(params=[1, 2, 7])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


def some_ids(count):
    return random.Random(count).choices(range(2, 500), k=count)


@torch.inference_mode()
def read_forest(crdg):
    """The states of a trunk and a branch that passes share with others, and the ids of the two."""
    tree, cache = TokenTree(some_ids(70), some_ids(1160)), GrowingCache()
    branches = [tree.fork(30), tree.fork(1144, trunk=1), tree.fork(140, trunk=1), tree.fork(70)]
    states = []
    for lengths in [(9, 11, 14, 30), (3, 1, 2, 1), (0, 1, 0, 0)]:
        for branch, length in zip(branches, lengths, strict=True):
            tree.grow(branch, some_ids(length))
        states.append(crdg.catch_up(tree, cache))
        tree.drop(branches[1], 2 if len(states) == 1 else 0)
    path = tree.paths[branches[1]]
    return torch.cat(states)[path], [tree.ids[place] for place in path]


@pytest.mark.parametrize("dtype, tolerance", [(torch.float32, 2e-4), (torch.bfloat16, 0.2)])
@pytest.mark.parametrize(
    "family, options",
    [
        ("Llama", {"num_key_value_heads": 2, "mlp_bias": True, "attention_bias": True}),
        ("Mistral", {"num_key_value_heads": 1, "head_dim": 8}),
        ("Qwen2", {"num_key_value_heads": 1}),
        ("Qwen3", {"num_key_value_heads": 1}),
    ],
)
def test_a_frozen_model_gives_a_branch_its_plain_states(
    family, options, dtype, tolerance, tmp_path, monkeypatch
):
    monkeypatch.setattr(crdg_module, "repeatable_dtype", lambda device: dtype)
    sizes = TINY | options | {"vocab_size": save_tokenizer(tmp_path), "num_hidden_layers": 3}
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(**sizes)
    model = getattr(transformers, f"{family}ForCausalLM")(config).requires_grad_(False)
    for weight in model.parameters():  # norms and biases would otherwise be neutral
        weight += 0.15 * torch.randn_like(weight)
    model.save_pretrained(tmp_path)
    crdg = Crdg(CrdgConfig(language_model=str(tmp_path)), CPU, torch.float32).frozen()
    assert (crdg.llama is None) == (family == "Qwen3")

    states, ids = read_forest(crdg)
    plain = model.base_model(torch.tensor([ids]), output_hidden_states=True)
    expected = torch.stack([plain.hidden_states[2][0], plain.last_hidden_state[0]], dim=1)
    torch.testing.assert_close(states, expected, atol=tolerance, rtol=0)
    if crdg.llama and dtype == torch.bfloat16:  # the mean is a finer check than the worst case
        assert 1e-4 < (states - expected).norm() / expected.norm() < 0.02


@in_bfloat16
def test_a_batch_changes_no_bit_of_a_tokens_states(resolver, threads):
    crdg, cache = resolver.models.crdg, GrowingCache()
    states, ids = read_forest(crdg)
    with torch.inference_mode():
        ends = 1, 3, 50, 129, 530, 601, 1025, 1101, len(ids)
        alone = [crdg.catch_up(TokenTree(ids[:end]), cache) for end in ends]
    assert torch.equal(torch.cat(alone), states)


@in_bfloat16
def test_a_batch_changes_no_bit_of_a_texts_embedding(resolver, threads):
    texts = [f"{count} red boxes" + " and a cup" * count for count in range(5)]
    tower = resolver.models.text_encoder._tower
    with torch.inference_mode():
        assert torch.equal(tower(texts), torch.cat([tower([text]) for text in texts]))
