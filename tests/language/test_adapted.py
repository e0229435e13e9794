import pytest
import torch
import transformers

from benchmarks.random_models import TINY
from vlkit import ModelError
from vlkit.language.adapted import AdaptedLlama
from vlkit.language.groups import GrowingGroups, WholeGroups
from vlkit.language.pretrained import PretrainedLlama
from vlkit.runtime import onednn

VOCABULARY = list(range(50))
# Two groups: a prefix with two branches, and a shorter one with one.
PARTS = torch.tensor([[0, 0, 0, 1, 1, 2, 2, 2], [0, 0, 1, 1, -1, -1, -1, -1]])
IDS = [3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14]
BRANCHES = [[0, 1, 2, 3, 4], [0, 1, 2, 5, 6, 7], [8, 9, 10, 11]]


def save(folder, family="Llama", **options):
    torch.manual_seed(0)
    sizes = TINY | {"vocab_size": len(VOCABULARY), "num_key_value_heads": 1} | options
    config = getattr(transformers, f"{family}Config")(**sizes)
    model = getattr(transformers, f"{family}ForCausalLM")(config).requires_grad_(False)
    for weight in model.parameters():  # norms and biases would otherwise be neutral
        weight += 0.15 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return model


def whole(model, base, parts=PARTS, ids=IDS):
    groups = WholeGroups(parts)
    return model(base.inputs(ids), groups.positions, groups), groups


@pytest.mark.parametrize(
    "family, options",
    [
        ("Llama", {"tie_word_embeddings": True, "mlp_bias": True, "attention_bias": True}),
        ("Llama", {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0}}),
        ("Mistral", {"head_dim": 8}),
        ("Qwen2", {}),
    ],
)
def test_each_branch_gets_the_logits_that_transformers_gives_it_alone(family, options, tmp_path):
    plain, base = save(tmp_path, family, **options), PretrainedLlama(tmp_path)
    states, _ = whole(AdaptedLlama(base, 4, torch.float32), base)
    logits = states @ base.outputs(VOCABULARY).T
    for places in BRANCHES:
        expected = plain(torch.tensor([[IDS[place] for place in places]])).logits[0]
        torch.testing.assert_close(logits[places], expected, atol=2e-4, rtol=0)


@torch.no_grad()
def test_merging_keeps_what_the_adapter_learnt(tmp_path):
    save(tmp_path)
    model = AdaptedLlama(base := PretrainedLlama(tmp_path), 4, torch.float32)
    untrained, _ = whole(model, base)
    for parameter in model.parameters():
        parameter += 0.03 * torch.randn_like(parameter)
    adapted, _ = whole(model, base)
    assert all(name.endswith(("narrow", "widen")) for name in model.state_dict())
    model.merge()
    assert (adapted - untrained).abs().max() > 0.1
    torch.testing.assert_close(whole(model, base)[0], adapted, atol=1e-4, rtol=0)


@torch.no_grad()
def test_rows_that_change_parents_see_what_they_would_see_alone(tmp_path):
    save(tmp_path)
    model = AdaptedLlama(base := PretrainedLlama(tmp_path), 4, torch.float32)
    _, prefixes = whole(model, base, torch.tensor([[0, 0, 0], [0, 0, -1]]), [3, 4, 5, 6, 7])
    cache, visible = GrowingGroups.after(prefixes), None
    rows = [[3, 4, 5], [3, 4, 5], [6, 7], [6, 7]]
    for step in range(25):  # past the room that the cache first makes
        tokens = [(step + 7 * row) % 50 for row in range(4)]
        rows = [[*row, token] for row, token in zip(rows, tokens, strict=True)]
        visible = cache.step(visible, 4)
        states = model(base.inputs(tokens), visible.sum(dim=1) - 1, cache)
        parents = [1, 0, 3, 3 - step % 2]
        rows, visible, states = [rows[p] for p in parents], visible[parents], states[parents]
    for row, state in zip(rows, states, strict=True):
        alone, _ = whole(model, base, torch.zeros(1, len(row), dtype=torch.long), row)
        torch.testing.assert_close(state, alone[-1], atol=2e-4, rtol=0)


@pytest.mark.skipif(not onednn.can_pack(torch.int8), reason="needs oneDNN on x86")
def test_int8_gives_nearly_the_same_gradients_and_is_only_for_training(tmp_path):
    save(tmp_path, mlp_bias=True)
    model = AdaptedLlama(base := PretrainedLlama(tmp_path), 4, torch.float32)

    def results():
        loss = whole(model, base)[0][:, :4].sum()
        gradients = torch.autograd.grad(loss, list(model.parameters()))
        with torch.no_grad():
            return torch.cat([own.flatten() for own in gradients]), whole(model, base)[0]

    exact, states = results()
    model.train_in_int8()
    rounded, same_states = results()
    assert 0 < (rounded - exact).norm() < 0.05 * exact.norm() and same_states.equal(states)


def test_another_architecture_is_refused(tmp_path):
    save(tmp_path, "Qwen3")
    with pytest.raises(ModelError, match="not a Llama"):
        PretrainedLlama(tmp_path)
