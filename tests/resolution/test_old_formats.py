"""`resolver_v1` is what vlkit 0.1.0 wrote: its bundled linker and config, and a CRDG that it
trained on a tiny language model. The numbers are that version's. Never regenerate either."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.samples import PHOTOS
from vlkit import Dialogue, Mention, ModelError, Resolver, Turn
from vlkit.loading.model_folder import BUNDLED, FORMAT_VERSION, read_config, write_config
from vlkit.resolution.config import KIND, MemorySettings, ResolverConfig
from vlkit.resolution.crdg.model import Crdg
from vlkit.resolution.matching.nouns import Nouns
from vlkit.resolution.matching.queries import Queries
from vlkit.resolution.memory.linker import Linker
from vlkit.training.resolver.crdg_objective import CrdgObjective
from vlkit.training.resolver.linker_objective import link_examples

SAID = [
    ("look at ", "the striped cat", "", "the striped cat", "cat"),
    ("oh I love ", "that one", "", "the striped cat", "cat"),
    ("I prefer ", "the tall rocket", "", "the tall rocket", "rocket"),
    ("", "it", " is so white", "the tall rocket", "rocket"),
]
TURNS = [
    Turn(
        speaker="AB"[number % 2],
        text=lead + words + rest,
        mentions=[
            Mention(start=len(lead), end=len(lead + words), description=full, referents=[id])
        ],
    )
    for number, (lead, words, rest, full, id) in enumerate(SAID)
]


@pytest.fixture
def v1(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("resolver_v1"), tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config["crdg"] |= {"language_model": str(folder / "language_model"), "revision": None}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def test_the_parts_of_a_resolver_in_format_1_score_as_they_did(v1):
    config = read_config(v1, KIND, ResolverConfig)
    crdg = Crdg(config.crdg, torch.device("cpu"), torch.float32).load(v1).eval()
    objective = CrdgObjective(crdg, [Dialogue(turns=TURNS[::-1])], [])
    assert objective.loss(objective.examples[0]).item() == pytest.approx(83.745, abs=0.01)

    def letter_counts(texts):
        return np.float32([[text.count(letter) + 1 for letter in "aeioudrs"] for text in texts])

    queries = Queries(letter_counts, config.memory, None)
    *_, (links, _) = link_examples(Dialogue(turns=TURNS), queries)
    logits = torch.cat(Linker().load(v1)(links))
    assert logits.tolist() == pytest.approx([3.972, 9.950, -0.776], abs=1e-3)


def test_a_resolver_in_format_1_still_opens_whole(v1):
    chat = Resolver.from_pretrained(v1).conversation(PHOTOS)
    answers = [answer for turn in TURNS for answer in chat.add(turn.speaker, turn.text)]
    assert [(a.mention, a.description, *a.referents) for a in answers] == [
        (words, full, name) for _, words, _, full, name in SAID
    ]


def test_only_a_folders_version_makes_it_old(tmp_path):
    assert ResolverConfig(crdg={"window": 3}).crdg.short_questions
    for version in (4, 5, FORMAT_VERSION):
        header = {"vlkit": KIND, "format_version": version}
        (tmp_path / "config.json").write_text(json.dumps(header | {"crdg": {"window": 3}}))
        assert read_config(tmp_path, KIND, ResolverConfig).crdg.short_questions == (version > 4)
    with pytest.raises(ModelError, match="nouns.safetensors"):  # only format 1 had none
        Nouns.load(tmp_path)


def test_no_old_model_depends_on_a_default(v1, tmp_path):
    write_config(tmp_path, KIND, ResolverConfig())
    for folder in (v1, BUNDLED / KIND, tmp_path):
        memory = read_config(folder, KIND, ResolverConfig).memory
        assert memory.model_fields_set == MemorySettings.model_fields.keys()
