import json

import pytest
import transformers

from tests.samples import COLOURS, ROOT, chats, shape
from vlkit import DataError, Resolver
from vlkit.training.resolver.marked_turns import read_marked_turns
from vlkit.training.resolver.recipe import ResolverRecipe, train_resolver
from vlkit.training.run import RunOptions, read_recipe

TURNS = ["i want {one the [left left one]}", "{one [right right]} please", "thanks a lot"]


def test_a_reader_learns_new_turns_and_survives_fine_tuning(tiny_resolver, vlkit, tmp_path):
    words = "[PAD] [UNK] [CLS] [SEP] [MASK] i want the left one right please thanks a lot".split()
    transformers.BertTokenizer({w: n for n, w in enumerate(words)}).save_pretrained(
        tmp_path / "bert"
    )
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(words), num_hidden_layers=1, **sizes)
    transformers.BertModel(config).save_pretrained(tmp_path / "bert")
    (tmp_path / "turns.txt").write_text("\n".join(TURNS * 10))
    pictures = [{"path": str(tmp_path / f"{colour}.png")} for colour in COLOURS]
    for colour, picture in zip(COLOURS, pictures, strict=True):
        shape(colour).save(picture["path"])
    descriptions = [{"words": "red one", "is_several": False, "fits": [0]}]
    (tmp_path / "screens.jsonl").write_text(
        json.dumps({"pictures": pictures, "descriptions": descriptions})
    )
    recipe = {
        "start_from": str(tiny_resolver),
        "reader": {"encoder": str(tmp_path / "bert"), "rank": 4},
        "reading": {"epochs": 60, "learning_rate": 1e-2},
    }
    (tmp_path / "recipe.json").write_text(json.dumps(recipe))
    files = {
        "--turns": "turns.txt",
        "--screens": "screens.jsonl",
        "--config": "recipe.json",
        "-o": "out",
    }
    arguments = (own for option, name in files.items() for own in (option, tmp_path / name))
    assert vlkit("train", "reader", *arguments).code == 0

    changes = {"start_from": str(tmp_path / "out"), "describing": {"epochs": 0}}
    train_resolver(
        read_recipe(None, ResolverRecipe, changes), RunOptions(tmp_path / "tuned"), chats(2)
    )
    chat = Resolver.from_pretrained(tmp_path / "tuned").conversation([p["path"] for p in pictures])
    assert chat.add("bot", "thanks a lot", shown=COLOURS) == []
    assert [own.referents for own in chat.add("user", "right please")] == [["blue"]]
    assert [own.referents for own in chat.add("user", "i want the left one")] == [["red"]]


@pytest.mark.parametrize(
    "line", ["{one [is cat}", "{once [is cat]}", "{one [was cat]}", "{one [min.taste best]}"]
)
def test_a_badly_marked_turn_is_named_by_its_line(tmp_path, line):
    (tmp_path / "turns.txt").write_text(f"# pets\n{line}\n")
    with pytest.raises(DataError, match="turns.txt:2: "):
        read_marked_turns(tmp_path / "turns.txt")


def test_the_recipes_turns_are_well_marked():
    files = (ROOT / "recipes" / "reader" / "turns").glob("*.txt")
    assert len([turn for file in files for turn in read_marked_turns(file)]) > 7000
