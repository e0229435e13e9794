import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from tests.samples import random_model, random_regions
from vlkit import ModelError
from vlkit.captioning.decoding.grammar import Grammar
from vlkit.captioning.decoding.search import SearchSettings
from vlkit.captioning.decoding.words import write_captions
from vlkit.captioning.model.relations.geometry import embed_geometry
from vlkit.captioning.model.word_model import WordModel
from vlkit.text.vocabulary import END, START
from vlkit.vision.regions import Regions

IDS = torch.tensor([[1, 4, 11, 13]] * 3)
PLAIN = {"asfa": False, "aora": "none"}
MODULES = [
    PLAIN | {"asfa": True},
    PLAIN | {"asfa": True, "asfa_scales": "features"},
    PLAIN | {"aora": "one_sided"},
    PLAIN | {"aora": "two_sided"},
    PLAIN | {"aora": "two_sided", "aora_form": "power"},
]
VARIANTS = [
    {},
    *MODULES,
    {"positions": "signed_geometry"},
    *(PLAIN | {"positions": name} for name in ("area", "x", "y", "none")),
]


def output(model, regions):
    return model.logits(model.decode(IDS[: len(regions)], model.encode(regions))[0])


def awake(model):
    """Give the parts that start neutral something to do."""
    for parameter in model.encoder.parameters():
        if not parameter.any():
            torch.nn.init.normal_(parameter)
    return model


@pytest.mark.parametrize("parts", MODULES)
def test_neutral_weights_equal_plain_ort_and_others_do_not(parts):
    plain, model, regions = awake(random_model(**PLAIN)), random_model(**parts), random_regions()
    model.load_state_dict(plain.state_dict(), strict=False)
    torch.testing.assert_close(output(model, regions), output(plain, regions))
    assert (output(awake(model), regions) - output(plain, regions)).abs().max() > 1e-2


@pytest.mark.parametrize("parts", MODULES)
def test_neutral_weights_get_a_gradient(parts):
    model = random_model(**parts)
    output(model, random_regions()).logsumexp(-1).sum().backward()
    own = [
        p
        for name, p in model.named_parameters()
        if name.endswith(("gate.weight", "weights.query.weight"))
    ]
    assert own and all(parameter.grad.abs().max() > 1e-5 for parameter in own)


@pytest.mark.parametrize("parts", VARIANTS)
def test_region_order_and_padding_change_nothing(parts):
    model, regions = awake(random_model(**parts)), random_regions()
    flipped = replace(regions, features=regions.features.flip(1), boxes=regions.boxes.flip(1))
    padded = Regions.join([regions, random_regions(1, count=9)])[:3]
    padded.features[~padded.mask], padded.boxes[~padded.mask] = 50, 0.7
    for same in (flipped, padded):
        torch.testing.assert_close(output(model, same), output(model, regions), atol=1e-4, rtol=0)


@pytest.mark.parametrize("parts", VARIANTS)
def test_boxes_matter_unless_there_are_no_positions(parts):
    model, regions = random_model(**parts), random_regions()
    moved = replace(regions, boxes=regions.boxes.roll(1, dims=1))
    assert torch.equal(output(model, moved), output(model, regions)) == (
        parts.get("positions") == "none"
    )


def test_no_regions_and_boxes_without_area_work():
    model, regions = awake(random_model()), random_regions()
    assert output(model, random_regions(count=0)).isfinite().all()
    assert output(model, replace(regions, boxes=torch.zeros_like(regions.boxes))).isfinite().all()


def test_geometry_follows_the_paper():
    boxes = torch.tensor([[[0.0, 0.0, 0.2, 0.4], [0.5, 0.1, 0.9, 0.3]]])
    embedded = embed_geometry(boxes, signed=False)[0, 0, 1].view(4, 2, 8)
    for own, ratio in zip(embedded, [0.6 / 0.2, 1e-3, 0.4 / 0.2, 0.2 / 0.4], strict=True):
        angles = 100 * math.log(ratio) / 1000 ** (torch.arange(8) / 8)
        torch.testing.assert_close(
            own, torch.stack([angles.sin(), angles.cos()]), atol=1e-3, rtol=0
        )


@pytest.mark.parametrize("signed", [False, True])
def test_only_signed_geometry_tells_left_from_right(signed):
    boxes = torch.tensor([[[0.0, 0.0, 0.25, 0.25], [0.5, 0.0, 0.75, 0.25]]])
    geometry = embed_geometry(boxes, signed)[0]
    assert torch.equal(geometry[0, 1], geometry[1, 0]) != signed


def test_whole_image_token_has_the_whole_image_as_its_box():
    assert random_model().encoder.embed(random_regions())[1][:, 0].tolist() == [[0, 0, 1, 1]] * 3


def test_cached_decoding_equals_uncached():
    model, regions, past = random_model(), random_regions(), None
    memory, whole = model.encode(regions), output(model, regions)
    for place in range(IDS.shape[1]):
        states, past = model.decode(IDS[:, place : place + 1], memory, past)
        torch.testing.assert_close(model.logits(states[:, 0]), whole[:, place])


def test_moved_folder_loads_the_same_model(tmp_path):
    model = random_model()
    model.save(tmp_path / "a")
    loaded = WordModel.load((tmp_path / "a").rename(tmp_path / "b"))
    regions = random_regions()
    torch.testing.assert_close(output(loaded, regions), output(model, regions), atol=0.05, rtol=0)


@pytest.mark.parametrize(
    "name, change, cause",
    [
        ("model.safetensors", lambda old: old[:999], "cannot load"),
        ("vocabulary.json", lambda old: b"[]", "cannot load"),
        ("config.json", lambda old: old[:9], "cannot load"),
        (
            "config.json",
            lambda old: json.dumps(json.loads(old) | {"format_version": 99}).encode(),
            "upgrade",
        ),
        ("config.json", lambda old: json.dumps(json.loads(old) | {"typo": 1}).encode(), "typo"),
    ],
)
def test_damaged_or_newer_folder_gives_one_line(name, change, cause, tiny_captioner, tmp_path):
    folder = shutil.copytree(tiny_captioner, tmp_path / "model")
    (folder / name).write_bytes(change((folder / name).read_bytes()))
    with pytest.raises(ModelError, match=cause) as error:
        WordModel.load(folder)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    "version, ids, score", [(1, [9, 17, 4, 11], -2.29907), (2, [8, 4, 15], -2.17122)]
)
def test_a_model_in_an_earlier_format_still_opens_whole(version, ids, score):
    """Never regenerate these folders: they stand for what users have trained."""
    model = WordModel.load(Path(__file__).with_name(f"model_v{version}"))
    assert model.config.regions.unmerged is None
    regions = random_regions(1)
    states, _ = model.decode(torch.tensor([[START, *ids]]), model.encode(regions))
    guided = model.logits(states[0]).log_softmax(dim=-1) + model.guidance(regions)
    assert guided[range(len(ids) + 1), [*ids, END]].mean().item() == pytest.approx(score, abs=1e-4)


@pytest.mark.parametrize("dtype, tolerance", [(torch.float32, 1e-5), (torch.bfloat16, 0.1)])
def test_a_packed_decoder_computes_the_same(dtype, tolerance):
    model, regions = random_model(), random_regions()
    torch.nn.init.normal_(model.word_bias)
    expected = output(model, regions)
    model.pack(dtype)
    with torch.no_grad(), torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        torch.testing.assert_close(output(model, regions), expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize(
    "version, captions",
    [
        (1, ["cat in sitting a red of white laptop white of red"] * 2),
        (2, ["and laptop", "and a laptop"]),
        (5, ["the of table of and of and red table", "the of table of and of and laptop table"]),
    ],
)
def test_a_model_in_an_earlier_format_writes_what_it_wrote_in_0_5_0(version, captions):
    model = WordModel.load(Path(__file__).with_name(f"model_v{version}"))
    found = write_captions(model, Grammar(model.vocabulary), random_regions(2), SearchSettings())
    assert [" ".join(model.vocabulary.decode(best.ids)) for (best,) in found] == captions
