import json
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from benchmarks.random_models import save_backbone
from tests.samples import PHOTOS
from vlkit import ModelError
from vlkit.loading.backbone import BackboneName
from vlkit.loading.hub import load_weights
from vlkit.text.encoder import TextEncoder
from vlkit.vision.detector import pool_boxes
from vlkit.vision.encoder import ImageEncoder
from vlkit.vision.regions import RegionSettings, grid_boxes
from vlkit.vision.towers.siglip import Siglip

CPU = torch.device("cpu")
CAT = Image.open(PHOTOS / "cat.jpg").resize((384, 256))


def encode(folder, images, **settings):
    checkpoint = BackboneName(name=str(folder)).fetch()
    encoder = ImageEncoder(checkpoint, RegionSettings(**settings), CPU, torch.float32)
    return encoder.encode([encoder.view(image) for image in images])


@pytest.mark.parametrize("family", ["Siglip", "Siglip2", "CLIP"])
def test_each_family_matches_its_own_library(family, tmp_path):
    save_backbone(tmp_path, family, tiny=True)
    model = getattr(transformers, f"{family}Model").from_pretrained(tmp_path)
    pixels = getattr(transformers, f"{family}ImageProcessorPil").from_pretrained(tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    length = model.config.text_config.max_position_embeddings
    ids = tokenizer(
        ["a cat"], padding="max_length", max_length=length, return_tensors="pt"
    ).input_ids
    with torch.no_grad():
        expected = model(input_ids=ids, **pixels([CAT], return_tensors="pt"))

    ours = encode(tmp_path, [CAT], source="none").embedding
    torch.testing.assert_close(ours, expected.image_embeds, atol=2e-3, rtol=0)
    text = TextEncoder(BackboneName(name=str(tmp_path)).fetch(), CPU)(["A  Cat"])
    torch.testing.assert_close(text, expected.text_embeds)
    odd = encode(tmp_path, [CAT, Image.new("RGB", (1, 1)), Image.new("RGB", (20_000, 3))], count=36)
    assert odd.features.isfinite().all() and odd.mask[0].sum() == 36


@pytest.mark.parametrize("fit", ["shortest", "longest", "squash"])
def test_open_clip_matches_its_own_library(fit, tmp_path):
    import open_clip

    sizes = {
        "embed_dim": 16,
        "vision_cfg": {"image_size": 64, "layers": 1, "width": 64, "patch_size": 16},
        "text_cfg": {"context_length": 16, "width": 16, "heads": 2, "layers": 1},
    }
    config = {"model_cfg": sizes, "preprocess_cfg": {"resize_mode": fit}}
    (tmp_path / "open_clip_config.json").write_text(json.dumps(config))
    save_file(open_clip.CLIP(**sizes).state_dict(), tmp_path / "open_clip_model.safetensors")
    model, transform = open_clip.create_model_from_pretrained(f"local-dir:{tmp_path}")
    wide = CAT.resize((256, 128))
    with torch.no_grad():
        image = model.eval().encode_image(transform(wide)[None], normalize=True)
        text = model.encode_text(open_clip.tokenize(["a cat"], 16), normalize=True)

    regions = encode(tmp_path, [wide])
    torch.testing.assert_close(regions.embedding, image, atol=2e-3, rtol=0)
    torch.testing.assert_close(
        TextEncoder(BackboneName(name=str(tmp_path)).fetch(), CPU)(["a cat"]), text
    )
    assert regions.boxes[..., 0].min() == (0.25 if fit == "shortest" else 0)


def test_merging_nothing_is_the_exact_pass(backbone):
    tower, pixels = Siglip(Path(backbone), CPU, torch.float32), torch.randn(2, 3, 128, 128)
    embedding, tokens, boxes = tower(pixels, count=64)
    expected = transformers.SiglipVisionModel.from_pretrained(backbone)(pixels)
    torch.testing.assert_close(embedding, expected.pooler_output)
    torch.testing.assert_close(tokens, expected.last_hidden_state)
    torch.testing.assert_close(boxes[0], grid_boxes(8, 8), atol=1e-4, rtol=0)


def test_merging_equal_tokens_loses_nothing(backbone):
    tower = Siglip(Path(backbone), CPU, torch.float32)
    tower.weights["embeddings.position_embedding.weight"] = torch.zeros(())
    pixels = torch.ones(1, 3, 128, 128)
    pixels[..., :32, :] = -1
    embedding, tokens, _ = tower(pixels, count=36)
    assert tokens.shape[1] == 36
    torch.testing.assert_close(embedding, tower(pixels)[0], atol=1e-4, rtol=0)


def test_the_real_tower_at_its_fastest_matches_transformers(captioner):
    encoder = ImageEncoder(captioner.writer.encoder.backbone, RegionSettings(source="none"), CPU)
    folder = encoder.backbone.folder
    pixels = transformers.SiglipImageProcessorPil.from_pretrained(folder)(CAT, return_tensors="pt")
    plain = load_weights(transformers.SiglipVisionModel, folder)
    assert not plain.use_kernels  # no code comes from the Hub
    ours = encoder.encode([encoder.view(CAT)]).embedding
    assert F.cosine_similarity(ours, plain(**pixels).pooler_output) > 0.999


def test_real_merged_embedding_stays_close_and_loads_no_text_tower(captioner):
    fast = captioner.writer.encoder
    exact = ImageEncoder(fast.backbone, RegionSettings(source="none"), fast.device)
    early, late = (
        ImageEncoder(fast.backbone, RegionSettings(unmerged=share), fast.device)
        for share in (None, 0.5)
    )
    assert early.identity != late.identity and "unmerged" not in early.identity
    *merged, whole = (encoder.encode([encoder.view(CAT)]) for encoder in (early, late, exact))
    assert [regions.features.shape for regions in merged] == [(1, 40, 768)] * 2
    likeness = [F.cosine_similarity(regions.embedding, whole.embedding) for regions in merged]
    assert 0.9 < likeness[0] < likeness[1]
    tower = fast.tower.model
    held = [*tower.weights.values(), *(linear.matrix for linear in tower.linears.values())]
    assert sum(weight.numel() for weight in held) < 100e6


def test_real_detector_finds_the_cat_and_nothing_in_a_blank(backbone):
    blank = Image.new("RGB", (3000, 2), "white")
    regions = encode(backbone, [CAT, blank], source="detector")
    left, top, right, bottom = regions.boxes[0, 0]
    assert (right - left) * (bottom - top) > 0.6
    assert regions.mask[0].any() and regions.features.isfinite().all()


def test_boxes_pool_their_patches_even_without_area():
    patches, seen = torch.arange(4.0).view(1, 2, 2), torch.tensor([0.0, 0, 1, 1])
    boxes = torch.tensor([[0, 0, 1, 0.5], [0.9, 0.9, 0.9, 0.9]])
    torch.testing.assert_close(pool_boxes(patches, seen, boxes), torch.tensor([[0.5], [3.0]]))
    assert pool_boxes(patches, seen, boxes[:0]).shape == (0, 1)


def test_missing_weights_are_an_error_not_random(tmp_path):
    weights = load_file(save_backbone(tmp_path, tiny=True) / "model.safetensors")
    save_file(
        {k: v.clone() for k, v in weights.items() if "probe" not in k},
        tmp_path / "model.safetensors",
    )
    with pytest.raises(ModelError, match="lacks weights"):
        encode(tmp_path, [CAT])
