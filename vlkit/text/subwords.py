"""The part of a language model's vocabulary that a captioner uses, numbered as `Vocabulary` is."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from tokenizers import Tokenizer

from vlkit.text.vocabulary import UNKNOWN

FIRST = UNKNOWN + 1
_WORD_MARKS = ("Ġ", "▁")  # a space, as byte-level and SentencePiece tokenizers spell it


class Subwords:
    """Scoring a fifth of the vocabulary is quicker, and any text can add the tokens it needs."""

    def __init__(self, tokenizer: Tokenizer, tokens: Iterable[int] = ()) -> None:
        self.tokenizer, self.tokens = tokenizer, list(dict.fromkeys(tokens))
        self._ids = {token: index for index, token in enumerate(self.tokens, FIRST)}
        first = tokenizer.encode("a", add_special_tokens=False).tokens[0]
        self._space = "" if first.startswith(_WORD_MARKS) else " "  # some put their own first

    @classmethod
    def of_model(cls, folder: Path, tokens: Iterable[int] = ()) -> Self:
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # users' text stays text
        return cls(tokenizer, tokens)

    def __len__(self) -> int:
        return FIRST + len(self.tokens)

    def extended(self, texts: Sequence[str]) -> Self:
        needed = sorted({token for own in self._tokenize(texts) for token in own})
        return type(self)(self.tokenizer, [*self.tokens, *needed])

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Each text as it is spelt in the middle of a sentence."""
        return [[self._ids.get(token, UNKNOWN) for token in own] for own in self._tokenize(texts)]

    def decode(self, ids: Iterable[int]) -> str:
        tokens = [self.tokens[index - FIRST] for index in ids if index >= FIRST]
        return " ".join(self.tokenizer.decode(tokens).split())

    def mark(self, punctuation: str) -> int:
        """The language model's own token for a mark that follows a word."""
        return self.tokenizer.encode(f"a{punctuation}", add_special_tokens=False).ids[-1]

    def spellings(self) -> list[tuple[bool, str]]:
        """For each id, whether it begins a word, and its letters."""
        pieces = [""] * FIRST + [self.tokenizer.id_to_token(t) or "" for t in self.tokens]
        return [(p.startswith(_WORD_MARKS), p.lstrip("".join(_WORD_MARKS))) for p in pieces]

    def _tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        spaced = [self._space + text for text in texts]
        found = self.tokenizer.encode_batch_fast(spaced, add_special_tokens=False)
        return [own.ids for own in found]
