"""Plain-text chats: "Ana: I love >>that one<<!", a turn a line."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from vlkit.data.chats.messengers import CLOCK, DATE, Message, read_paste, read_whatsapp
from vlkit.data.dialogue import Mention, Turn
from vlkit.data.text_files import numbered_lines
from vlkit.errors import DataError, explain

_TIME = rf"(?:{DATE}(?:,?\s+|T))?{CLOCK}"
_STAMP = rf"[\[(][^][()]{{0,24}}?{CLOCK}[^][()]{{0,12}}[\])]"
_NAME = r"(?![a-z])[^\W\d][\w.'’-]{0,24}+"
_SURNAME_FIRST = (
    rf"(?:[\w.'’-]{{1,24}}+\ ){{0,2}}{_NAME},(?:\ {_NAME}){{1,3}}(?:\ \([\w ]{{1,24}}\))?"
)
_HEAD = re.compile(
    rf"""(?P<indent>[\s\u200e]*+)
    (?P<stamp>{_STAMP}\s*|{_TIME}\s+(?:[-–]\s+)?)?
    (?P<speaker>{_SURNAME_FIRST}|[^\s:：,!?<>"][^:：,!?<>"]{{0,39}}?)
    \s?(?:{_STAMP})?[:：](?!//|(?<=\d:)\d|(?<=\s:)\S)\s*""",  # not in a URL, a time or a smiley
    re.VERBOSE,
)
_MARK = re.compile(r">>(?!>)|(?<!\s)<<|<<(?!\w)")  # but not the " <<3" of a heart


def parse_transcript(text: str, source: str | Path) -> list[Turn]:
    lines = numbered_lines(text)
    messages = read_whatsapp(lines)
    if messages is None:
        messages = read_paste(lines, _HEAD) or _messages(lines)
    return turns_of(messages, source)


def has_speakers(text: str) -> bool:
    lines = numbered_lines(text)
    return 2 * sum(bool(_HEAD.match(line)) for _, line in lines) > len(lines)


def turns_of(messages: Iterable[Message], source: str | Path) -> list[Turn]:
    """If any mention is marked, only marked ones are answered. Otherwise none are known."""
    turns = [_to_turn(message, source) for message in messages]
    if any(turn.mentions for turn in turns):
        return [
            turn.model_copy(update={"mentions": turn.mentions or [], "partial": True})
            for turn in turns
        ]
    return turns


def parse_line(line: str, source: str, number: int) -> Turn:
    """One line of a live chat, where there is no whole file to judge it by."""
    head = _HEAD.match(line)
    speaker, text = (head["speaker"].strip(), line[head.end() :]) if head else (None, line)
    return _to_turn(Message(number, speaker, [text.strip()]), source)


def _messages(lines: list[tuple[int, str]]) -> list[Message]:
    heads = [_HEAD.match(line) for _, line in lines]
    counts = Counter(head["speaker"].strip() for head in heads if head)
    commonest = counts.most_common(1)[0][0] if counts else None
    usual = next((head for head in heads if head and head["speaker"].strip() == commonest), None)
    # With hardly a name in sight, the file has no speakers, and its colons are only colons.
    if usual and counts.total() < 2 and len(lines) > 2:
        opens_with_name = heads[0] and len(usual["speaker"].split()) < 3
        usual = usual if opens_with_name else None

    messages: list[Message] = []
    for (number, line), head in zip(lines, heads, strict=True):
        if head and usual and (not messages or _starts_a_turn(head, usual, counts)):
            messages.append(Message(number, head["speaker"].strip(), [line[head.end() :].strip()]))
        elif messages and messages[-1].speaker is not None:
            messages[-1].parts.append(line.strip())
        else:
            messages.append(Message(number, None, [line.strip()]))
    return messages


def _starts_a_turn(head: re.Match[str], usual: re.Match[str], counts: Counter[str]) -> bool:
    """A wrapped line can hold a colon too, so a name seen only once must look like the others."""
    name = head["speaker"].strip()
    if head["stamp"] or counts[name] > 1:
        return True
    words = name.split()
    if "," in name:  # "van Dijk, Ana"
        words = words[-1:]
    return not (
        usual["stamp"]
        or len(head["indent"]) > len(usual["indent"]) + 1
        or len(words) > 4
        or (usual["speaker"][0].isupper() and len(words) > 1 and words[0].islower())
        or (len(words) > 2 and words[-1].islower())
    )


def _to_turn(message: Message, source: str | Path) -> Turn:
    try:
        text, mentions = _take_marks(" ".join(filter(None, message.parts)))
        return Turn(
            speaker=message.speaker, text=text, mentions=mentions or None, partial=bool(mentions)
        )
    except (ValidationError, DataError) as error:
        raise DataError(f"{source}:{message.line}: {explain(error)}") from error


def _take_marks(marked: str) -> tuple[str, list[Mention]]:
    marks = list(_MARK.finditer(marked))
    pieces, mentions, copied, length = [], [], 0, 0
    for mark, following in zip(marks, [*marks[1:], None], strict=False):
        if mark.start() < copied:
            continue
        if mark[0] == ">>" and following and following[0] == "<<":
            before, words = marked[copied : mark.start()], marked[mark.end() : following.start()]
            if not (words := words.strip()):
                raise DataError("there is nothing between '>>' and '<<'")
            start = length + len(before)
            length, copied = start + len(words), following.end()
            mentions.append(Mention(start=start, end=length))
            pieces += [before, words]
        elif mark[0] == ">>" and _touches(marked, mark) == (False, True):
            raise DataError("'>>' has no closing '<<'")
        elif mark[0] == "<<" and _touches(marked, mark) == (True, False):
            raise DataError("'<<' has no opening '>>'")
    return "".join([*pieces, marked[copied:]]), mentions


def _touches(text: str, mark: re.Match[str]) -> tuple[bool, bool]:
    """Whether a word is on its left, and on its right. In ">> so" and "cats>>dogs" it is text."""
    left = text[max(0, mark.start() - 16) : mark.start()].rstrip("<>")
    right = text[mark.end() : mark.end() + 16].lstrip("<>")
    return left[-1:].isalnum(), right[:1].isalnum()
