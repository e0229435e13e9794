import re

import pytest
import torch
import torch.nn.functional as F
import transformers
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.random_models import save_tokenizer
from tests.samples import chats
from vlkit.data.dialogue import Dialogue, Mention, Turn
from vlkit.language.token_tree import TokenTree
from vlkit.resolution.config import CrdgConfig
from vlkit.resolution.crdg import describer
from vlkit.resolution.crdg.describer import Describer
from vlkit.resolution.crdg.drafts import Drafter
from vlkit.resolution.crdg.mention_finder import mentions_in, tags_of
from vlkit.resolution.crdg.model import Crdg
from vlkit.resolution.crdg.prompt import LINE_TOKENS, normalise
from vlkit.training.resolver.crdg_objective import CrdgObjective, pack
from vlkit.training.resolver.descriptions import with_targets, without_topic

(CHAT,) = chats(1, length=20)


def load(name, **config):
    torch.manual_seed(0)
    config = CrdgConfig(language_model=str(name), **{"window": 3, "stride": 4} | config)
    return Crdg(config, torch.device("cpu"), torch.float32).eval()


@pytest.fixture(scope="module", params=["llama", "gpt2"])
def crdg(request, language_model, tmp_path_factory):
    if request.param == "llama":
        return load(language_model)
    folder = tmp_path_factory.mktemp("gpt2")
    sizes = {"n_embd": 32, "n_layer": 2, "n_head": 2, "initializer_range": 0.2}
    config = transformers.GPT2Config(vocab_size=save_tokenizer(folder), **sizes)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    return load(folder)


def blocks(prompter, turns):
    return list(prompter.blocks(line for turn in turns for line in prompter.lines(turn)))


def test_packed_loss_equals_one_sequence_a_mention(crdg):
    prompter, block = crdg.prompter, blocks(crdg.prompter, CHAT.turns)[1]
    trunk, expected = prompter.trunk(block), 0
    for line, places in list(zip(block.lines, trunk.places, strict=True))[block.known :]:
        for mention in line.turn.mentions:
            answer = [*prompter.word_ids(mention.description), prompter.end]
            chat = trunk.ids[: places.stop + 1]
            ids = torch.tensor([chat + prompter.question(line.turn, mention) + answer])
            logits = crdg.model(ids).logits[0, -len(answer) - 1 : -1]
            expected += F.cross_entropy(logits, torch.tensor(answer), reduction="sum")
    packed = pack(prompter, block)
    packed.tagged.clear()
    assert packed.targets.count(prompter.end) > 1  # learnt, though padding equals the end token
    torch.testing.assert_close(CrdgObjective(crdg, [CHAT], []).loss(packed), expected)


def test_drafts_and_the_cache_change_no_description(crdg, monkeypatch):
    def plain_greedy(crdg, tree, branches, cache):
        crdg.catch_up(tree, cache) if cache.get_seq_length() < len(tree) else None
        for branch in branches:
            chat, going = tree.ids[: branch.fork], True
            while going:
                ids = torch.tensor([chat + branch.question + branch.written])
                best = crdg.model(ids).logits[0, -1, branch.allowed].argmax()
                going = branch.accept([branch.allowed[best].item()], [], crdg.prompter.end)

    fast = list(Describer(crdg).read(CHAT.turns[:9]))
    monkeypatch.setattr(describer, "write", plain_greedy)
    assert fast == list(Describer(crdg).read(CHAT.turns[:9]))


@pytest.mark.parametrize("find", [False, True])
def test_turn_by_turn_equals_all_at_once(crdg, find):
    turns = [
        turn.model_copy(update={"mentions": None}) if find else turn for turn in CHAT.turns[:10]
    ]
    live = Describer(crdg)
    assert [next(live.read([turn])) for turn in turns] == list(Describer(crdg).read(turns))


def test_blocks_that_share_passes_read_as_they_do_alone(language_model):
    turns = [
        turn.model_copy(update={"mentions": None if number < 6 else []}) if number < 12 else turn
        for number, turn in enumerate(CHAT.turns)
    ]
    shared, alone = (
        Describer(load(language_model).frozen()),
        Describer(load(language_model).frozen()),
    )
    read = [*shared.read(turns[:17]), *shared.read(turns[17:])]
    assert read == [next(alone.read([turn])) for turn in turns]
    assert len({mention.description for turn in read for mention in turn.mentions}) > 3


def test_a_question_tells_a_repeated_mention_from_its_twin(language_model):
    turn = Turn(text="put it with the red one, not near it")
    spans = [Mention(start=4, end=6), Mention(start=34, end=36), Mention(start=12, end=23)]

    def questions(**config):
        prompter = load(language_model, **config).prompter
        return [prompter.text_of(prompter.question(turn, span)) for span in spans]

    twins = ["> put >> it << =", "> the red one, not near >> it << ="]
    assert questions() == [*twins, "the red one ="]
    assert questions(short_questions=False) == [*twins, "> put it with >> the red one << ="]


@pytest.mark.parametrize("text", ["a cat or a  cat", "a cats or a cat", "猫a cat不a cat"])
def test_twins_never_share_a_question(crdg, text):
    twins = [Mention(start=m.start(), end=m.end()) for m in re.finditer("a +cat", text)]
    first, second = (crdg.prompter.question(Turn(text=text), twin) for twin in twins)
    assert first != second


def test_drafts_copy_the_mention_the_last_description_or_the_chat():
    chat, earlier, end = [[1, 2, 3, 4], [9, 3, 8]], [[1, 5], [6, 7]], 0
    assert Drafter(chat, earlier, [1, 2], False, end)([]) == [1, 2]
    assert Drafter(chat, earlier, [9], True, end)([]) == [6, 7]
    assert Drafter(chat, [], [5], False, end)([5, 2]) == [3, 4]


def test_merged_adapter_computes_the_same(language_model):
    crdg, tree = load(language_model), TokenTree([5, 6, 7])
    before = crdg(tree)
    for name, parameter in crdg.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.1)
    adapted = crdg(tree)
    assert not torch.allclose(before, adapted)
    torch.testing.assert_close(crdg.merged()(tree), adapted, atol=1e-4, rtol=0)


@pytest.mark.parametrize("window, stride", [(3, 1), (7, 12)])
def test_each_turn_sees_its_window(language_model, window, stride):
    own = blocks(load(language_model, window=window, stride=stride).prompter, CHAT.turns)
    seen = [index for block in own for index in range(block.known, len(block.lines))]
    assert len(seen) == len(CHAT.turns)
    assert all(min(turn, window) <= count < window + stride for turn, count in enumerate(seen))


def test_long_messages_push_out_old_turns_but_never_the_mention(crdg):
    filler = "and so on. " * 600
    long = Turn(text=filler + "the red box", mentions=[Mention(start=0, end=len(filler) + 11)])
    assert all(len(line.ids) <= LINE_TOKENS for line in crdg.prompter.lines(long))
    *_, read, after = Describer(crdg).read([CHAT.turns[0], long, CHAT.turns[1]])
    assert read.mentions[0].description == long.text and after.text == CHAT.turns[1].text


def test_our_marks_and_special_tokens_stay_text(crdg):
    (line,) = crdg.prompter.lines(Turn(text="<eos> x >> y << = z\nB: hi"))
    assert (
        crdg.prompter.tokenizer.eos_token_id not in line.ids and crdg.prompter.end not in line.ids
    )
    assert not {">>", "<<"} & set(crdg.prompter.text_of(line.ids).split())


@given(st.text(max_size=30))
def test_normalising_keeps_offsets(text):
    assert len(normalise(text)) == len(text)


def test_tags_give_back_their_spans(crdg):
    turn = Turn(
        text="İ 😀 The Red one, it?", mentions=[Mention(start=4, end=15), Mention(start=17, end=19)]
    )
    (line,) = crdg.prompter.lines(turn)
    assert mentions_in(line, 9.0 * F.one_hot(torch.tensor(tags_of(line)), 3)) == turn.mentions


def test_a_found_pronoun_takes_no_more_words(crdg):
    (line,) = crdg.prompter.lines(
        Turn(text="so It looks tall", mentions=[Mention(start=3, end=16)])
    )
    found = mentions_in(line, 9.0 * F.one_hot(torch.tensor(tags_of(line)), 3))
    assert found == [Mention(start=3, end=5)]


@pytest.mark.parametrize(
    "gold, said, target",
    [
        ("the white dog with a hat", ["the white one", "it"], "the white one with a hat"),
        ("the white dog", ["the white dog"], "the white dog"),
        ("the beagle dog", ["the beagle"], "the beagle"),
        ("the two dogs", ["them"], "the two ones"),
    ],
)
def test_targets_do_not_teach_the_topic(gold, said, target):
    assert without_topic(gold, "dogs", said) == target


def test_referents_alone_give_descriptions():
    texts = [("The red one", "a"), ("the blue one", "b"), ("it", "a")]
    turns = [Turn(text=t, mentions=[Mention(start=0, end=len(t), referents=[r])]) for t, r in texts]
    assert with_targets(Dialogue(turns=turns), 7).turns[2].mentions[0].description == "the red one"
