import json
import sys

import pytest
import torch
from safetensors.torch import load_file

from recipes import ablation
from tests.samples import (
    ROOT,
    chats,
    launch,
    random_model,
    random_regions,
    shape,
    tiny_captioner_fields,
    tiny_captioner_recipe,
    tiny_resolver_fields,
    write_shapes,
)
from vlkit import Captioner, DataError, Resolver
from vlkit.captioning.model.word_model import WordModel
from vlkit.metrics.cider import cider_d
from vlkit.metrics.ngrams import Comparison
from vlkit.text.vocabulary import END, PAD, START, UNKNOWN
from vlkit.training.captioner.corpus import Corpus, Photos
from vlkit.training.captioner.recipe import CaptionerRecipe
from vlkit.training.captioner.stages import train_captioner
from vlkit.training.captioner.words.objectives import CrossEntropy, SelfCritical
from vlkit.training.resolver.recipe import ResolverRecipe
from vlkit.training.run import RunOptions, read_recipe
from vlkit.vision.regions import Regions


def train(folder, recipe, data, stop_at=None, texts=(), **options):
    reports = []

    def note(report):
        reports.append(report)
        if report.loss is not None and report.step == stop_at:
            raise KeyboardInterrupt

    train_captioner(recipe, RunOptions(folder, report=note, **options), [data], texts)
    return reports


def weights(folder, stage="cross_entropy"):
    return torch.load(folder / "run" / f"{stage}.pt", weights_only=True)["weights"]


def assert_trained_alike(first, second):
    """Adam turns rounding noise into whole steps where a gradient is zero, so judge the bulk."""
    gaps = torch.cat([(first[name] - second[name]).abs().flatten() for name in first])
    assert gaps.quantile(0.95) < 1e-4


def test_a_new_model_learns_its_data(tiny_captioner):
    results = Captioner.from_pretrained(tiny_captioner)(
        shape(c, 99) for c in ("red", "green", "blue")
    )
    assert [result.caption.split()[1] for result in results] == ["red", "green", "blue"]


def test_fine_tuning_adds_a_new_word_and_uses_it(tiny_captioner, tmp_path):
    changes = {"start_from": str(tiny_captioner), "cross_entropy": {"learning_rate": 5e-3}}
    train(
        tmp_path / "m",
        read_recipe(None, CaptionerRecipe, changes),
        write_shapes(tmp_path / "d", 18, "zorb"),
    )
    assert "red zorb" in Captioner.from_pretrained(tmp_path / "m")(shape("red")).caption


def test_killed_mid_epoch_resumes_to_the_same_weights(backbone, shapes, tmp_path, monkeypatch):
    fields = tiny_captioner_fields(backbone, epochs=3, save_seconds=0)
    fields["architecture"]["dropout"] = 0.2
    recipe = read_recipe(None, CaptionerRecipe, fields)
    train(tmp_path / "whole", recipe, shapes)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "killed", recipe, shapes, stop_at=5)

    def die_while_saving(content, path):
        path.write_bytes(b"half")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(torch, "save", die_while_saving)
        train(tmp_path / "killed", recipe, shapes, resume=True)
    resumed = train(tmp_path / "killed", recipe, shapes, resume=True)
    assert [report.step for report in resumed if report.loss] == [5, 6, 7, 8, 9]
    whole, killed = (
        load_file(tmp_path / name / "model.safetensors") for name in ("whole", "killed")
    )
    torch.testing.assert_close(whole, killed, atol=0, rtol=0)


def test_retention_blends_the_starting_weights_back_in(tiny_captioner, shapes, tmp_path):
    for share in (0, 0.25):
        stage = {"epochs": 1, "learning_rate": 0.01, "retention": share}
        changes = {"start_from": str(tiny_captioner), "cross_entropy": stage}
        train(tmp_path / str(share), read_recipe(None, CaptionerRecipe, changes), shapes)
    start, whole, blended = (
        WordModel.load(folder).norm.weight
        for folder in (tiny_captioner, tmp_path / "0", tmp_path / "0.25")
    )
    assert (whole - start).abs().max() > 0.01
    torch.testing.assert_close(blended, whole.lerp(start, 0.25), atol=1.5e-3, rtol=0)


def test_accumulation_changes_nothing(backbone, shapes, tmp_path):
    for parts in (1, 3):
        fields = tiny_captioner_fields(backbone, accumulation=parts)
        train(tmp_path / str(parts), read_recipe(None, CaptionerRecipe, fields), shapes)
    assert_trained_alike(weights(tmp_path / "1"), weights(tmp_path / "3"))


def test_three_processes_with_uneven_shares_match_one(backbone, tmp_path, vlkit):
    # 17 photos in batches of 8 leave a last batch of one, and 5 validate over 3 processes.
    fields = tiny_captioner_fields(backbone, epochs=4) | {"validation_share": 0.23}
    (tmp_path / "r.json").write_text(json.dumps(fields))
    data = write_shapes(tmp_path / "data", 22)
    arguments = (
        "train",
        "captioner",
        "--data",
        data,
        "--config",
        tmp_path / "r.json",
        "--device",
        "cpu",
    )
    many = launch(3, *arguments, "--output", tmp_path / "many")
    one = vlkit(*arguments, "--output", tmp_path / "one").err
    logs = [
        [line for line in log.splitlines() if line.startswith("cross_entropy")]
        for log in (one, many)
    ]
    assert len(logs[0]) == 16 and logs[0] == logs[1]  # each step's loss, and each epoch's score
    assert_trained_alike(weights(tmp_path / "one"), weights(tmp_path / "many"))


def test_the_crdg_trains_alike_on_two_processes(backbone, language_model, tmp_path, vlkit):
    fields = tiny_resolver_fields(backbone, language_model) | {"validation_share": 0.3}
    fields["linking"] = {"epochs": 80}
    (tmp_path / "r.json").write_text(json.dumps(fields))
    (tmp_path / "d.jsonl").write_text("\n".join(chat.model_dump_json() for chat in chats(4)))
    arguments = (
        "train",
        "crdg",
        "--data",
        tmp_path / "d.jsonl",
        "--config",
        tmp_path / "r.json",
        "--device",
        "cpu",
    )
    logs = (
        launch(2, *arguments, "--output", tmp_path / "two"),
        vlkit(*arguments, "--output", tmp_path / "one").err,
    )
    two, one = (
        [float(line.split()[-1]) for line in log.splitlines() if "score" in line] for log in logs
    )
    assert one[1] > one[0] and two == pytest.approx(one, rel=0.02)  # only dropout differs
    # The tiny backbone knows no colours, so only the linker can say what "it" is.
    images = {colour: shape(colour) for colour in ("red", "green", "blue")}
    resolver = Resolver.from_pretrained(tmp_path / "two")
    for colour in images:
        chat = resolver.conversation(images)
        chat.correct(*chat.add("A", "the box", mentions=[(0, 7)]), colour)
        it = {"text": "it is nice", "mentions": [{"start": 0, "end": 2, "description": "the box"}]}
        (answer,) = chat.stream([it], described=True)
        assert answer.referents == [colour] and len(answer.ranking) == 3


def test_an_existing_run_is_never_overwritten_by_accident(backbone, shapes, tmp_path):
    train(tmp_path, tiny_captioner_recipe(backbone, epochs=1), shapes)
    before = (tmp_path / "model.safetensors").read_bytes()
    with pytest.raises(DataError, match="not empty"):
        train(tmp_path, tiny_captioner_recipe(backbone), shapes)
    with pytest.raises(DataError, match="recipe differed"):
        train(tmp_path, tiny_captioner_recipe(backbone), shapes, resume=True)
    assert (tmp_path / "model.safetensors").read_bytes() == before
    train(tmp_path, tiny_captioner_recipe(backbone), shapes, overwrite=True)
    assert (tmp_path / "model.safetensors").read_bytes() != before


def test_training_stops_early_when_the_score_stalls(backbone, shapes, tmp_path):
    fields = tiny_captioner_fields(backbone, epochs=50, patience=2, learning_rate=1e-9)
    reports = train(tmp_path, read_recipe(None, CaptionerRecipe, fields), shapes)
    assert sum(report.score is not None for report in reports) == 3


def test_of_epochs_that_score_alike_the_last_is_kept(backbone, shapes, tmp_path, monkeypatch):
    monkeypatch.setattr(CrossEntropy, "validate", lambda self: 1.0)
    train(tmp_path, tiny_captioner_recipe(backbone, epochs=3), shapes)
    kept, last = WordModel.load(tmp_path).norm.weight, weights(tmp_path)["model.norm.weight"]
    torch.testing.assert_close(kept, last, atol=1e-3, rtol=0)


def test_test_photos_are_never_read_and_missing_ones_are_reported(backbone, tmp_path, caplog):
    (tmp_path / "data").mkdir()
    (write_shapes(tmp_path / "data" / "train", 9) / "3.png").unlink()
    write_shapes(tmp_path / "data" / "test", 9, noun="secret").joinpath("3.png").unlink()
    train(tmp_path / "m", tiny_captioner_recipe(backbone, epochs=1), tmp_path / "data")
    assert "secret" not in WordModel.load(tmp_path / "m").vocabulary.words
    assert "Skipping train/3.png: there is no such image" in caplog.text


def test_all_stages_run_with_texts(backbone, shapes, tmp_path):
    (tmp_path / "t.jsonl").write_text('{"captions": ["a red kite", "a green kite"]}\n' * 4)
    stage = {"epochs": 1, "batch_size": 8, "texts": 1}
    recipe = tiny_captioner_recipe(
        backbone,
        listening={"epochs": 1},
        pretraining=stage,
        self_critical=stage | {"distinctness": 0.2, "bleu": 1},
    )
    reports = train(tmp_path / "m", recipe, shapes, texts=[tmp_path / "t.jsonl"])
    assert {r.stage for r in reports if r.score is not None} == {
        "pretraining",
        "cross_entropy",
        "self_critical",
    }
    assert "kite" in WordModel.load(tmp_path / "m").vocabulary.words


def test_self_critical_training_gives_nothing_to_words_that_search_forbids(tiny_captioner):
    """Otherwise probability drains into the unknown word, and the model collapses."""
    model = WordModel.load(tiny_captioner)
    model.word_bias.data[UNKNOWN] += 10
    sizes = [model.config.embedding_size, model.config.feature_size, 4]
    regions = Regions.dense(*(torch.rand(2, *[3] * bool(i), n) for i, n in enumerate(sizes)))
    corpus = Corpus(Photos([["a red box"], ["a blue box on paper"]], lambda rows: regions))
    schedule = CaptionerRecipe().self_critical.model_copy(update={"temperature": 2.0})
    torch.manual_seed(0)
    SelfCritical(model, corpus, schedule)([0, 1]).backward()
    assert model.word_bias.grad[UNKNOWN] == 0 and model.word_bias.grad.any()


def test_captions_that_share_a_row_lose_as_they_do_alone():
    model, regions = random_model(), random_regions(3)
    captions = [
        ["a red dog", "a cat on the table", "dog"],
        ["the white laptop"],
        ["a cat", "a dog"],
    ]
    objective = CrossEntropy(model, Corpus(Photos(captions, None)), CaptionerRecipe().cross_entropy)
    batch, alone = objective.captions.batch([0, 1, 2]), []
    for ids, image in zip(batch.ids.tolist(), batch.images.tolist(), strict=True):
        ids = [word for word in ids if word != PAD]
        states, _ = model.decode(torch.tensor([[START, *ids]]), model.encode(regions[[image]]))
        alone.append(
            -model.logits(states[0]).log_softmax(-1)[range(len(ids) + 1), [*ids, END]].sum()
        )
    torch.testing.assert_close(
        objective.caption_losses(model.encode(regions), batch), torch.stack(alone)
    )


def test_the_listener_learns_the_text_towers_embeddings_and_nothing_else_moves(
    tiny_captioner, shapes, tmp_path
):
    changes = {"start_from": str(tiny_captioner), "cross_entropy": {"epochs": 0}}
    changes |= {"precision": "no", "listening": {"epochs": 60, "finding": 0}}
    reports = train(tmp_path, read_recipe(None, CaptionerRecipe, changes), shapes)
    losses, model = [r.loss for r in reports if r.loss], WordModel.load(tmp_path)
    assert losses[-1] < losses[0] / 20
    assert torch.equal(model.words.weight, WordModel.load(tiny_captioner).words.weight)


def test_the_listener_learns_to_find_photos_from_their_captions(tiny_captioner, shapes, tmp_path):
    changes = {"start_from": str(tiny_captioner), "cross_entropy": {"epochs": 0}}
    changes |= {"precision": "no", "listening": {"epochs": 60, "captions": 1, "finding": 1}}
    train(tmp_path, read_recipe(None, CaptionerRecipe, changes), shapes)
    writer = Captioner.from_pretrained(tmp_path, device="cpu").writer
    colours, model = ["red", "green", "blue"], writer.model
    photos = writer.images.encode([writer.images.view(shape(colour)) for colour in colours])
    heard = model.hear([model.vocabulary.encode(["a", colour, "box"]) for colour in colours])
    assert (heard @ photos.embedding.T).argmax(dim=1).tolist() == [0, 1, 2]


def test_rivals_can_be_any_folder_of_photos(tiny_captioner, shapes, tmp_path):
    (rivals := tmp_path / "rivals").mkdir()
    changes = {"start_from": str(tiny_captioner), "cross_entropy": {"epochs": 0}, "rivals": rivals}
    recipe = read_recipe(None, CaptionerRecipe, changes | {"listening": {"epochs": 1}})
    (rivals / "broken.png").write_bytes(b"junk")
    with pytest.raises(DataError, match="readable photo"):
        train(tmp_path / "m", recipe, shapes)
    shape("red").save(rivals / "red.png")
    train(tmp_path / "m", recipe, shapes)
    writer = Captioner.from_pretrained(tmp_path / "m", device="cpu").writer
    red = writer.images.encode([writer.images.view(shape("red"))]).embedding
    torch.testing.assert_close(writer.model.listener.rivals, red, atol=0.01, rtol=0)


def test_the_ablation_writes_its_tables_and_does_nothing_twice(backbone, tmp_path, monkeypatch):
    (data := tmp_path / "data").mkdir()
    for split, count in [("train", 12), ("validation", 3), ("test", 3)]:
        write_shapes(data / split, count)
    (tmp_path / "r.json").write_text(json.dumps(tiny_captioner_fields(backbone)))
    monkeypatch.setattr(ablation, "meteor", lambda *_: (0.5, []))  # Java is slow to start
    arguments = "--data", data, "--output", tmp_path / "out", "--config", tmp_path / "r.json"
    monkeypatch.setattr(sys, "argv", ["", *map(str, arguments), "--rows", ablation.FULL])
    ablation.main()
    tables = (tmp_path / "out" / "tables.md").read_text("utf-8")
    row = next(line for line in tables.splitlines() if ablation.FULL in line)
    assert row.count("±") == 8 and "(p " in row and ", r 0." in row
    assert (tmp_path / "out" / "examples.html").read_text("utf-8").count("<img") == 3
    monkeypatch.setattr(ablation, "train_captioner", None)
    ablation.main()
    assert (tmp_path / "out" / "tables.md").read_text("utf-8") == tables


def test_the_bleu_reward_grows_with_each_4_gram_that_is_right(tiny_captioner):
    words = "a brown dog runs on the green grass".split()
    corpus = Corpus(Photos([[" ".join(words)], ["a cat"]], read=None))
    samples = [words[:right] + ["x"] * (8 - right) for right in (4, 5, 6)]
    rewards = [
        SelfCritical(
            WordModel.load(tiny_captioner),
            corpus,
            CaptionerRecipe().self_critical.model_copy(update={"bleu": weight}),
        ).reward(samples, [0, 0, 0])
        for weight in (0, 1)
    ]
    first, second = (rewards[1] - rewards[0]).diff().tolist()
    assert first > 0.1 and second == pytest.approx(first, rel=0.05)


def test_self_critical_reward_sees_the_end(tiny_captioner):
    captions = [
        ["a dog with a ball", "a dog with a stick", "a brown dog"],
        ["a cat"],
        ["two birds"],
    ]
    corpus = Corpus(Photos(captions, read=None), validation=Photos([["a brown dog"]] * 9, None))
    objective = SelfCritical(
        WordModel.load(tiny_captioner), corpus, CaptionerRecipe().self_critical
    )
    samples = ["a dog with a".split(), "a dog with a ball".split()]
    cut, whole = objective.reward(samples, [0, 0])
    blind = Comparison(samples, [[caption.split() for caption in captions[0]]] * 2)
    cut_blind, whole_blind = cider_d(blind, objective.frequencies)
    assert cut / whole < cut_blind / whole_blind - 0.05
    assert objective.frequencies.images == 3  # training data alone


def test_recipes_are_valid_and_typos_are_errors(tmp_path):
    for name in ("coco", "ablation"):
        path = ROOT / "recipes" / f"{name}.toml"
        assert read_recipe(path, CaptionerRecipe) != CaptionerRecipe()
    assert read_recipe(ROOT / "recipes" / "resolver.toml", ResolverRecipe).start_from == "scratch"
    for text, cause in [
        ("[cross_entropy]\nepoch = 3", "cross_entropy.epoch"),
        ("[architecture]\nasfa = false", "scratch"),
    ]:
        (tmp_path / "r.toml").write_text(text)
        with pytest.raises(DataError, match=cause):
            read_recipe(tmp_path / "r.toml", CaptionerRecipe)


def test_resuming_with_a_changed_photo_is_refused(backbone, tmp_path):
    data, recipe = write_shapes(tmp_path / "d", 9), tiny_captioner_recipe(backbone)
    train(tmp_path / "m", recipe, data)
    train(tmp_path / "m", recipe, data, resume=True)
    shape("black").save(data / "0.png")
    with pytest.raises(DataError, match="photos differed"):
        train(tmp_path / "m", recipe, data, resume=True)
