"""The text that messengers export, or that is copied from their windows."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

Lines = list[tuple[int, str]]

CLOCK = r"\d{1,2}[:.]\d\d(?:[:.]\d+){0,2}Z?(?:\s?[AaPp]\.?\s?[Mm]\b\.?)?"
DATE = r"\d{1,4}[-/.]\s?\d\d?[-/.]\s?\d{1,4}"

# Each locale has words of its own around the time: "klo 21.03", "9:03 da tarde", "下午9:03".
_TIME = r"\d{1,2}(?:[:.]|\sh\s)\d\d(?:[:.]\d\d)?[^\d:\]-]{0,16}?"
_WHATSAPP = re.compile(
    rf"(?:{DATE}\D{{1,12}}{_TIME}\s[-–]|\[{DATE}\D{{1,12}}{_TIME}\]|\[\D{{0,4}}{_TIME}{DATE}\.?\])\s"
)
_SENDER = re.compile(r"(?:~\s?)?([^:：]{1,60})[:：](?!//|(?<=\d:)\d)\s*")
_DIRECTION_MARKS = dict.fromkeys([0x200E, 0x200F, *range(0x202A, 0x202F), *range(0x2066, 0x206A)])
_OWN_WORDS = "\u200e"  # on an iPhone, it stands before all that WhatsApp itself wrote
_PLACEHOLDER = re.compile(
    r"""<(?![a-z]+>)[^\W\d][^<>]*>  # "<Media omitted>", in any language
    |[A-Z]{3}-\d{8}-WA\d+\.\w*\ \([^()]+\)|.+\ \(file\ attached\)
    |(?:image|video|audio|sticker|GIF|document)\ omitted|null
    |(?:This\ message\ was\ deleted|You\ deleted\ this\ message)\.?
    |Messages\ and\ calls\ are\ end-to-end\ encrypted\..*""",
    re.VERBOSE,
)
_EDITED = re.compile(r"\s<[^\W\d]+(?: [^\W\d]+){1,5}\.?>$")  # "<This message was edited>"

# In a window, a line with the name and the time stands above each message.
_WHO = r"(?P<who>[^\s:!?\[][^:!?]{0,59}?)"
_DAY = (
    rf"{DATE}|\d\d?/\d\d?|[A-Z][a-z]+(?: \d\d?\w*)?(?:, \d{{4}})?"
    r"|heute|gestern|hoy|ayer|hier|aujourd.hui"
)
_WHEN = rf"(?:(?:{_DAY}),?(?: at| um| à| a las)?\s)?{CLOCK}"
_HEADINGS = [
    re.compile(rf"\[{_WHEN}\]\s+{_WHO}"),  # Teams
    re.compile(rf"{_WHO}\s+—\s+{_WHEN}"),  # Discord
    re.compile(rf"{_WHO}(?:\s\s+|\t){_WHEN}"),  # Slack
    re.compile(rf"{_WHO},?\s+\[{_WHEN}\]"),  # Slack and Telegram
    re.compile(rf"{_WHO}\s+(?:(?:{DATE},?|Yesterday|Today)(?: at)?\s)?{CLOCK}(?<=[AP]M)"),
]
_BARE_TIME = re.compile(rf"\[?(?:(?:Today|Yesterday) at )?{CLOCK}\]?")
_FURNITURE = re.compile(
    r"Image|Attachment|\(edited\)|(?:like|heart|laugh|surprised|sad|angry) \d+"
    r"|\d+ repl(?:y|ies)|Last reply .*|View thread"
)


@dataclass
class Message:
    line: int
    speaker: str | None
    parts: list[str]


def read_whatsapp(lines: Lines) -> list[Message] | None:
    """What people wrote, without notices and attachments. None if this is no such export."""
    plain = [line.translate(_DIRECTION_MARKS).strip() for _, line in lines]
    stamps = [_WHATSAPP.match(line) for line in plain]
    senders = [stamp and _SENDER.match(stamp.string, stamp.end()) for stamp in stamps]
    count, names = sum(map(bool, stamps)), Counter(sender[1] for sender in senders if sender)
    if not names or 5 * names.total() < count or not (stamps[0] or 2 * count > len(lines)):
        return None

    messages: list[Message] = []
    current = None  # where a line without a time belongs
    for (number, line), text, stamp, sender in zip(lines, plain, stamps, senders, strict=True):
        if stamp:
            current = Message(number, sender[1].strip() if sender else None, [])
            if not sender or _is_notice(sender[1], names):
                continue
            messages.append(current)
            text = text[sender.end() :]
            if stamp[0].startswith("["):
                text = _before_own_words(line, text)
        elif current is None:
            messages.append(Message(number, None, [text]))
            continue
        if text and not _PLACEHOLDER.fullmatch(text):
            current.parts.append(_EDITED.sub("", text))
    return [message for message in messages if message.parts]


def _is_notice(sender: str, names: Counter[str]) -> bool:
    """A notice can hold a colon too: Ana changed the subject to "Trip: day one"."""
    words = sender.split()
    if len(words) < 3 or sum(word.islower() for word in words) < 2:
        return False
    opens_with_name = any(" ".join(words[:n]) in names for n in range(1, len(words)))
    return opens_with_name or words[0] == "You" or any(quote in sender for quote in '"“„«')


def _before_own_words(line: str, text: str) -> str:
    """A line that opens with the mark has an attachment, which may follow a caption."""
    _, mark, own = re.split(r":\s", line, maxsplit=1)[-1].partition(_OWN_WORDS)
    own = own.translate(_DIRECTION_MARKS).strip()
    if mark and (own == text or line.startswith(_OWN_WORDS) or own.startswith("<")):
        return text.removesuffix(own).strip()
    return text


def read_paste(lines: Lines, spoken: re.Pattern[str]) -> list[Message] | None:
    """A copy from Slack, Discord, Teams or Telegram. `spoken` matches "Ana: hi", which is none."""
    lines = _join_headings([(number, line.strip()) for number, line in lines])
    for heading in _HEADINGS:
        names = _names_above(lines, heading)
        if not any(names):
            continue
        first = next(place for place, name in enumerate(names) if name)
        count = sum(map(bool, names))
        with_text = sum(bool(name and not below) for name, below in pairwise(names))
        is_late = first > 0 and (count < 2 or any(spoken.match(line) for _, line in lines[:first]))
        if 2 * with_text > count and not is_late:
            return _under_headings(lines, names)
    return None


def _join_headings(lines: Lines) -> Lines:
    """Some browsers put the name on one line, and the time on the next."""
    if len(lines) < 3 or not _BARE_TIME.fullmatch(lines[1][1].removeprefix("— ")):
        return lines
    joined, names = [lines[0]], {lines[0][1]}
    for number, line in lines[1:]:
        time, (start, above) = line.removeprefix("— "), joined[-1]
        is_heading = len(joined) > 1 and _HEADINGS[2].fullmatch(joined[-2][1])
        if _BARE_TIME.fullmatch(time) and (above in names or (_is_name(above) and not is_heading)):
            names.add(above)
            joined[-1] = start, f"{above}  {time.strip('[]')}"
        else:
            joined.append((number, line))
    return joined


def _names_above(lines: Lines, heading: re.Pattern[str]) -> list[str | None]:
    matches = (heading.fullmatch(line) if len(line) < 120 else None for _, line in lines)
    names = [match["who"] if match else None for match in matches]
    return [name if name and _is_name(name) else None for name in names]


def _is_name(text: str) -> bool:
    words = text.split()
    return len(words) <= 2 or (len(words) <= 6 and not words[-1].islower())


def _under_headings(lines: Lines, names: list[str | None]) -> list[Message]:
    messages = [Message(lines[0][0], None, [])]
    for (number, line), name, below in zip(lines, names, [*names[1:], "end"], strict=True):
        last = messages[-1]
        if name:
            messages.append(Message(number, name, []))
        elif last.parts and not below and _BARE_TIME.fullmatch(line):  # the same speaker again
            messages.append(Message(number, last.speaker, []))
        elif not _FURNITURE.fullmatch(line):
            last.parts.append(line.removesuffix("(edited)").strip())
    return [message for message in messages if message.parts]
