"""Finding mentions: a small tagger on the states that the CRDG computes anyway."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vlkit.data.dialogue import Mention
from vlkit.resolution.crdg.prompt import Line
from vlkit.resolution.tags import BEGIN, INSIDE, OUTSIDE, best_tags
from vlkit.text.english import ARTICLES

_WHOLE_ALONE = ("it", "he", "she", "they")  # what follows these is said of the image


class MentionFinder(nn.Module):
    """The language model only looks back, so a two-way GRU adds the rest of the message."""

    def __init__(self, state_size: int, width: int = 128) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.Dropout(0.1), nn.Linear(state_size, width), nn.GELU())
        self.gru = nn.GRU(width, width, batch_first=True, bidirectional=True)
        self.classify = nn.Linear(2 * width, 3)

    def forward(self, lines: list[Tensor]) -> list[Tensor]:
        """From each line's states (tokens, layers, size) to its tag logits (tokens, 3)."""
        with torch.autocast(lines[0].device.type, enabled=False):
            states = torch.cat(lines).float()
            states = F.layer_norm(states, states.shape[-1:]).flatten(1)
            inputs = self.project(states).split([len(line) for line in lines])
            packed, _ = self.gru(nn.utils.rnn.pack_sequence(list(inputs), enforce_sorted=False))
            padded, lengths = nn.utils.rnn.pad_packed_sequence(packed, batch_first=True)
            return [row[:n] for row, n in zip(self.classify(padded), lengths.tolist(), strict=True)]


def tags_of(line: Line) -> list[int]:
    """Gold tags. Of nested mentions, the outer one counts."""
    tags = [OUTSIDE] * len(line.ids)
    for mention in sorted(line.turn.mentions or [], key=lambda m: m.end - m.start):
        inside = [
            i for i, (a, b) in enumerate(line.offsets) if a < mention.end and b > mention.start
        ]
        for index in inside:
            tags[index] = BEGIN if index == inside[0] else INSIDE
    return tags


def mentions_in(line: Line, logits: Tensor) -> list[Mention]:
    """Read spans off the tags. A word takes the tag of its first token, so none is cut in two."""
    text = line.turn.text
    words: list[list[int]] = []
    scores = []
    for (start, end), own in zip(line.offsets, logits.log_softmax(dim=-1).tolist(), strict=True):
        if words and start > 0 and text[start - 1 : start + 1].isalnum():
            words[-1][1] = end
        else:
            words.append([start, end])
            scores.append(own)
    spans: list[list[int]] = []
    for word, tag in zip(words, best_tags(scores), strict=True):
        if tag == BEGIN:
            spans.append(word)
        elif tag == INSIDE and text[slice(*spans[-1])].strip().lower() not in _WHOLE_ALONE:
            spans[-1][1] = word[1]
    mentions = []
    for start, end in spans:
        said = text[start:end].rstrip(" \t\n,.;:!?")
        if said.strip().lower() not in ARTICLES and any(map(str.isalnum, said)):
            end = start + len(said)
            mentions.append(Mention(start=end - len(said.lstrip()), end=end))
    return mentions
