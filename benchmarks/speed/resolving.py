"""Resolving a live mention, a file and a long chat, and training the CRDG."""

import statistics
from collections.abc import Iterator
from itertools import cycle, islice

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from torch.nn.utils.rnn import pad_sequence

from benchmarks.speed.timing import CPU, DTYPE, ROUNDS, compare, row, seconds
from vlkit import Resolver
from vlkit.data.dialogue import Dialogue, Mention, Turn
from vlkit.loading.hub import load_weights
from vlkit.resolution.crdg.model import Crdg
from vlkit.resolution.crdg.prompt import DESCRIPTION_TOKENS, Block, Prompter
from vlkit.training.resolver.crdg_objective import CrdgObjective

_BATCH = 16  # 8 and 64 are slower, and 32 is level


class PlainResolver:
    """The paper's pipeline on our CRDG: `generate` on a mention's window, then the text tower."""

    def __init__(self, resolver: Resolver) -> None:
        models = resolver.models
        self.crdg = Crdg(models.config.crdg, CPU, DTYPE).load(resolver.folder).merged()
        folder = models.text_encoder.backbone.folder
        self.tower = load_weights(transformers.SiglipTextModel, folder, dtype=DTYPE)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def prompts(self, turns: list[Turn]) -> list[list[list[int]]]:
        """For each turn, those of its mentions."""
        return [
            [self._prompt(turns[: number + 1], mention) for mention in turn.mentions or []]
            for number, turn in enumerate(turns)
        ]

    def _prompt(self, turns: list[Turn], mention: Mention) -> list[int]:
        prompter = self.crdg.prompter
        window = turns[-prompter.config.window - 1 :]
        lines = tuple(line for turn in window for line in prompter.lines(turn))
        return prompter.trunk(Block(lines)).ids + (prompter.question(turns[-1], mention) or [])

    @torch.no_grad()
    def __call__(self, prompts: list[list[int]]) -> torch.Tensor:
        prompter = self.crdg.prompter
        ids = pad_sequence(list(map(torch.tensor, prompts)), True, -1, padding_side="left")
        written = self.crdg.model.generate(
            ids.clamp(min=0),
            attention_mask=ids >= 0,
            max_new_tokens=DESCRIPTION_TOKENS,
            do_sample=False,
            eos_token_id=prompter.end,
            pad_token_id=prompter.end,
        )
        texts = [prompter.text_of(own) for own in written[:, ids.shape[1] :].tolist()]
        tokens = self.tokenizer(texts, padding="max_length", max_length=64, return_tensors="pt")
        return self.tower(tokens.input_ids).pooler_output


def time_resolving(dialogues: list[Dialogue]) -> None:
    dialogue = dialogues[0]
    resolver, turns = Resolver.from_pretrained(device="cpu"), dialogue.turns
    plain = PlainResolver(resolver)
    prompts = plain.prompts(turns)
    forget = resolver.models.text_encoder._cache.clear

    resolver.conversation(dialogue.images).add(None, "the red one")  # loads the text tower
    plain(next(filter(None, prompts)))

    def live() -> Iterator[np.ndarray]:
        forget()
        chat = resolver.conversation(dialogue.images, topic=dialogue.topic)
        for turn, own in zip(turns, prompts, strict=True):
            ours = seconds(lambda turn=turn: chat.add(turn.speaker, turn.text, round=turn.round))
            if own:
                yield 1e3 * np.array([ours, seconds(lambda own=own: plain(own))]) / len(own)

    times = np.median([list(live()) for _ in range(ROUNDS)], axis=0)
    peer = "The same CRDG through `generate`, then the text tower"
    row("A live mention, found and resolved: median", peer, *np.median(times, axis=0))
    row("The same: 95th percentile", "The same", *np.percentile(times, 95, axis=0))

    _time_file(
        "A mention in a file of that dialogue", "The same, batched", resolver, plain, [dialogue]
    )
    _time_file(f"In a file of {len(dialogues)} dialogues", "The same", resolver, plain, dialogues)

    # The same twenty turns over and over, so that early and late ones differ in nothing else.
    chat, times = resolver.conversation(dialogue.images, topic=dialogue.topic), []
    repeated = cycle(turn.model_copy(update={"round": None}) for turn in turns[:20])
    for skipped in (20, 960):
        chat.extend(islice(repeated, skipped))
        own = [seconds(lambda t=t: chat.add(t.speaker, t.text)) for t in islice(repeated, 20)]
        times.append(1e3 * statistics.mean(own))
    row("Turn 1,000 of a chat", "vlkit at turn 20", *times[::-1])


def _time_file(
    work: str, peer: str, resolver: Resolver, plain: PlainResolver, dialogues: list[Dialogue]
) -> None:
    prompts = sorted(
        (one for d in dialogues for own in plain.prompts(d.turns) for one in own), key=len
    )

    def ours() -> None:
        for dialogue in dialogues:
            resolver.models.text_encoder._cache.clear()
            list(resolver.resolve(dialogue))

    def batched() -> None:
        for start in range(0, len(prompts), _BATCH):
            plain(prompts[start : start + _BATCH])

    compare(work, peer, ours, batched, (len(prompts),) * 2)


def time_training(dialogue: Dialogue) -> None:
    """The peer sees the same context as we do, which is what makes the loss the same."""
    resolver = Resolver.from_pretrained(device="cpu")
    crdg = Crdg(resolver.models.config.crdg, CPU, DTYPE).load(resolver.folder).eval()
    partial = [turn.model_copy(update={"partial": True}) for turn in dialogue.turns[:30]]
    objective = CrdgObjective(crdg, [dialogue.model_copy(update={"turns": partial})], [])
    sequences = sorted(_unpacked(objective, crdg.prompter), key=lambda pair: len(pair[0]))
    losses = {}

    def step(name: str, parts: Iterator[torch.Tensor]) -> None:
        losses[name] = 0.0
        with torch.autocast("cpu", DTYPE, enabled=DTYPE != torch.float32):
            for loss in parts:
                loss.backward()
                losses[name] += loss.item()
                torch.clear_autocast_cache()

    def padded() -> Iterator[torch.Tensor]:
        for start in range(0, len(sequences), 4):
            ids, targets = zip(*sequences[start : start + 4], strict=True)
            targets = pad_sequence(targets, True, -1)
            states = crdg.model.base_model(pad_sequence(ids, True)).last_hidden_state
            logits = crdg.model.get_output_embeddings()(states[targets >= 0]).float()
            yield F.cross_entropy(logits, targets[targets >= 0], reduction="sum")

    compare(
        "Training the CRDG on a mention",
        "One padded sequence a mention",
        lambda: step("packed", map(objective.loss, objective.examples)),
        lambda: step("padded", padded()),
        (len(sequences),) * 2,
    )
    row("Its summed loss", "The same", losses["packed"], losses["padded"], "")


def _unpacked(
    objective: CrdgObjective, prompter: Prompter
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Each branch with the tokens that it sees, and its targets."""
    for example in objective.examples:
        ids, visible = torch.tensor(example.tree.ids), example.tree.visible()
        targets = torch.full_like(ids, -1)
        targets[example.places] = torch.tensor(example.targets, dtype=torch.long)
        for last in (targets == prompter.end).nonzero()[:, 0]:
            yield ids[visible[last]], targets[visible[last]]
