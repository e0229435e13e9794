from pathlib import Path

import numpy as np
import pytest
import torch

from tests.samples import chats
from vlkit.data.chats.transcript import parse_transcript
from vlkit.data.dialogue import Dialogue
from vlkit.resolution.config import MemorySettings
from vlkit.resolution.matching.queries import Queries
from vlkit.resolution.memory.linker import Linker
from vlkit.training.resolver.linker_objective import link_examples


def letter_counts(texts):
    return np.float32([[text.count(letter) + 1 for letter in "aeioudrs"] for text in texts])


def test_a_linker_in_format_3_scores_as_it_did():
    """Never regenerate its file or these logits: they stand for what users have trained."""
    text = "A: >>the red car<<?\nB: no, >>the blue van<<\nA: ok, then >>the red one<< next, right?"
    turns = parse_transcript(text, "")
    for turn, referent in zip(turns, "aba", strict=True):
        turn.mentions[0] = turn.mentions[0].model_copy(update={"referents": [referent]})
    queries = Queries(letter_counts, MemorySettings(), None)
    *_, (links, _) = link_examples(Dialogue(turns=turns), queries)
    logits = torch.cat(Linker().load(Path(__file__).with_name("linker_v3"))(links))
    assert logits.tolist() == pytest.approx([3.522, -1.749, 0.479], abs=1e-3)


def test_the_linker_leaves_no_kernel_behind_for_each_number_of_entities(capfd):
    """oneDNN's kernels fragment the heap: a chat of 2,800 turns then takes gigabytes."""
    if not torch.backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN")
    *_, (links, _) = link_examples(chats(1)[0], Queries(letter_counts, MemorySettings(), None))
    with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
        Linker().eval()(links)
    assert ",exec," not in capfd.readouterr().out
