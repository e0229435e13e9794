import json

import pytest
import torch
from safetensors.torch import load_file

from benchmarks.random_models import save_backbone
from recipes.captioner import prepare
from tests.samples import COLOURS, ROOT, launch, shape, tiny_sentence_fields
from vlkit import Captioner, DataError
from vlkit.captioning.config import Trust
from vlkit.captioning.decoding.sentences import Sentence, Signs
from vlkit.captioning.model.sentence_model import SentenceModel
from vlkit.training.captioner.corpus import Photos
from vlkit.training.captioner.recipe import CaptionerRecipe
from vlkit.training.captioner.sentences import trust
from vlkit.training.captioner.sentences.naming import Subjects
from vlkit.training.captioner.stages import train_captioner
from vlkit.training.run import RunOptions, read_recipe


def train(folder, fields, data, texts=(), **options):
    recipe = read_recipe(None, CaptionerRecipe, fields)
    train_captioner(recipe, RunOptions(folder, **options), [data], texts)
    return folder


def test_a_new_model_learns_its_data(tiny_sentence_captioner):
    results = Captioner.from_pretrained(tiny_sentence_captioner)(shape(c, 99) for c in COLOURS)
    assert [result.caption.split()[1] for result in results] == COLOURS


def test_the_relation_aware_encoder_is_trained(tiny_sentence_captioner):
    weights = load_file(tiny_sentence_captioner / "model.safetensors")
    assert weights["encoder.salience.gate.weight"].any()  # both start at zero
    assert weights["encoder.layers.0.relations.relation_weights.query.weight"].any()


def test_fine_tuning_the_bundled_model_repeats_a_sentence_to_the_letter(tmp_path):
    sentence = "A Zorbo™ box, model 7. It has a colorful pattern."
    (data := tmp_path / "data").mkdir()
    for number in range(4):
        shape(COLOURS[number % 3], number).save(data / f"{number}.png")
        (data / f"{number}.txt").write_text(sentence, "utf-8")
    folder = train(tmp_path / "m", {"cross_entropy": {"epochs": 40}}, data)
    assert Captioner.from_pretrained(folder)(shape("red", 9)).caption == sentence


@pytest.mark.parametrize(
    "family, changes",
    [
        ("CLIP", {}),
        ("Siglip", {"regions": {"source": "none"}}),
        ("Siglip", {"language_model": {"picture_tokens": 0}}),
    ],
)
def test_other_backbones_and_regions_train_with_texts_and_explain(
    family, changes, language_model, shapes, tmp_path
):
    (tmp_path / "t.jsonl").write_text('{"captions": ["a red kite", "a green kite"]}\n' * 4)
    backbone = str(save_backbone(tmp_path / "b", family, tiny=True))
    fields = tiny_sentence_fields(backbone, language_model, tmp_path, epochs=1)
    fields |= {table: fields[table] | values for table, values in changes.items()}
    fields["pretraining"] = {"epochs": 1, "batch_size": 8, "texts": 1}
    folder = train(tmp_path / "m", fields, shapes, [tmp_path / "t.jsonl"])
    captioner = Captioner.from_pretrained(folder, explanations=True)
    assert "kite" in captioner.writer.model.vocabulary.words
    assert bool(captioner(shape("red")).explanation.regions) == ("regions" not in changes)


def test_two_processes_match_one(backbone, language_model, shapes, tmp_path, vlkit):
    fields = tiny_sentence_fields(backbone, language_model, tmp_path, epochs=2)
    (tmp_path / "r.json").write_text(json.dumps(fields))
    arguments = "train", "captioner", "--data", shapes, "--config", tmp_path / "r.json"
    logs = (
        launch(2, *arguments, "--device", "cpu", "--output", tmp_path / "two"),
        vlkit(*arguments, "--device", "cpu", "--output", tmp_path / "one").err,
    )
    two, one = (
        [float(line.split()[-1]) for line in log.splitlines() if ", loss" in line] for log in logs
    )
    assert len(one) == 6 and one[-1] < one[0] and two == pytest.approx(one, abs=0.01)


def test_a_killed_run_resumes_to_the_same_weights(backbone, language_model, shapes, tmp_path):
    fields = tiny_sentence_fields(backbone, language_model, tmp_path, epochs=2, save_seconds=0)

    def die(report):
        if report.loss and report.step == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "killed", fields, shapes, report=die)
    folders = (
        train(tmp_path / "killed", fields, shapes, resume=True),
        train(tmp_path / "whole", fields, shapes),
    )
    killed, whole = (load_file(folder / "model.safetensors") for folder in folders)
    torch.testing.assert_close(killed, whole, atol=0, rtol=0)


def test_stages_of_the_other_decoder_are_refused_before_any_work(shapes, tmp_path):
    with pytest.raises(DataError, match=r"\[self_critical\] is for the word-level decoder"):
        train(tmp_path / "m", {"self_critical": {"epochs": 1}}, shapes)
    assert not (tmp_path / "m").exists()


def test_status_is_fitted_to_the_sign_that_tells(tiny_sentence_captioner, monkeypatch):
    model = SentenceModel.load(tiny_sentence_captioner, torch.float32)
    noise = torch.rand(200, 3, generator=torch.Generator().manual_seed(0)).tolist()
    signs = [Signs(a, number / 200, b, c) for number, (a, b, c) in enumerate(noise)]
    sentences = [Sentence("a box", own) for own in signs]
    monkeypatch.setattr(trust, "map_across_processes", lambda *_, **__: sentences)
    references = [["A kite."]] * 100 + [["Two boxes."]] * 100
    fitted = trust.fit_trust(model, Photos(references, None))
    assert all(fitted.logit(own) < 0 for own in signs[:100])
    assert all(fitted.logit(own) > 0 for own in signs[130:])
    assert trust.fit_trust(model, Photos(references[90:110], None)) == Trust()


@pytest.mark.parametrize(
    "caption, names",
    [
        ("A bowl of soup on a wooden table.", ["bowl", "soup"]),
        ("An orange washing machine beside a dog.", ["washing machine"]),
        ("Three people in black swimsuits.", ["person"]),
        ("An orange on a table.", ["orange"]),
        ("A dog swimming in a lake.", ["dog"]),
        ("Two zebras grazing near a tree.", ["zebra"]),
    ],
)
def test_a_captions_subjects(captioner, caption, names):
    lexicon = captioner.writer.model.lexicon
    assert [lexicon.names[number].text for number in Subjects(lexicon)(caption)] == names


@pytest.mark.parametrize(
    "caption, is_kept",
    [
        ("A man in a white coat holding a test tube.", True),
        ("A black and white cat on a brown sofa.", True),
        ("An asian woman holding an umbrella in the rain.", False),
        ("A doctor holding a test tube in a room.", False),
        ("A red bus is shown on a city street.", False),
        ("A man standing in front of Big Ben at night.", False),
    ],
)
def test_the_recipe_keeps_only_captions_in_style(caption, is_kept):
    assert prepare.is_in_style(caption) == is_kept


def test_the_bundled_recipe_is_valid():
    recipe = read_recipe(ROOT / "recipes" / "captioner" / "recipe.toml", CaptionerRecipe)
    assert recipe.language_model and (ROOT / recipe.lexicon).exists()
