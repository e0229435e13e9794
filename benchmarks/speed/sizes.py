"""Both jobs through the API and the command line: one item, the usual number, and many more."""

import tempfile
from pathlib import Path

from benchmarks.speed.timing import Job, python, seconds
from vlkit import Captioner, Resolver
from vlkit.data.dialogue import Dialogue


def time_sizes(photos: list[Path], usual: Dialogue, everything: list[Dialogue]) -> None:
    print("\n| Job | Items | API, an item | Command, an item | Command, in all |")
    print("|---" * 5 + "|")
    captioner = Captioner.from_pretrained(device="cpu")
    list(captioner(photos))
    for count in (1, len(photos), 10 * len(photos)):
        with tempfile.TemporaryDirectory() as scratch:
            links = [Path(scratch, f"{number}.jpg") for number in range(count)]
            for link, photo in zip(links, photos * 10, strict=False):
                link.symlink_to(photo.absolute())
            _row("caption", count, lambda links=links: list(captioner(links)), scratch)

    resolver = Resolver.from_pretrained(device="cpu")
    resolver.conversation(usual.images).add(None, "the red one")  # loads the text tower
    first = next(turn for turn in usual.turns if turn.mentions)
    images = {name: path.absolute() for name, path in usual.images.items()}
    for own in ([Dialogue(turns=[first])], [usual], everything):
        dialogues = [dialogue.model_copy(update={"images": images}) for dialogue in own]
        count = sum(len(turn.mentions or []) for dialogue in own for turn in dialogue.turns)
        resolver.models.text_encoder._cache.clear()
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "dialogues.jsonl")
            path.write_text("\n".join(d.model_dump_json() for d in dialogues), "utf-8")
            _row("resolve", count, lambda d=dialogues: [list(resolver.resolve(x)) for x in d], path)


def _row(command: str, count: int, api: Job, source: str | Path) -> None:
    inside = seconds(api)
    whole = seconds(python("-m", "vlkit", command, source, "--device", "cpu", "--format", "jsonl"))
    each = " | ".join(f"{1e3 * total / count:,.0f} ms" for total in (inside, whole))
    print(f"| `{command}` | {count:,} | {each} | {whole:.1f} s |", flush=True)
