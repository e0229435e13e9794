"""Reading the lines that `vlkit resolve` prints, to score them."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from vlkit.data.dialogue import Dialogue, LenientModel
from vlkit.data.text_files import parse_json, read_text
from vlkit.errors import DataError, explain, some_of


class RankedImage(LenientModel):
    image: str
    probability: float


class Answer(LenientModel):
    dialogue: str
    turn: int
    start: int
    end: int
    ranking: list[RankedImage]
    description: str = ""
    status: str = "resolved"
    referents: list[str] = []


def read_answers(
    path: Path, dialogues: Sequence[Dialogue], subset: bool = False
) -> list[tuple[Dialogue, list[Answer]]]:
    """Each gold dialogue with its answers. `subset` leaves out those that have none."""
    if repeated := [name for name, count in Counter(d.id for d in dialogues).items() if count > 1]:
        raise DataError(f"several reference dialogues have the id {some_of(repeated)}")
    turns = {dialogue.id: len(dialogue.turns) for dialogue in dialogues}
    answers: dict[str, dict[tuple[int, int, int], Answer]] = {name: {} for name in turns}
    for line, record in parse_json(read_text(path), path):
        try:
            answer = Answer.model_validate(record)
        except ValidationError as error:
            raise DataError(f"{path}:{line}: {explain(error)}") from error
        if not 0 <= answer.turn < turns.get(answer.dialogue, 0):
            place = f"turn {answer.turn} of dialogue '{answer.dialogue}'"
            raise DataError(f"{path}:{line}: the references have no {place}")
        if (
            answers[answer.dialogue].setdefault((answer.turn, answer.start, answer.end), answer)
            is not answer
        ):
            raise DataError(f"{path}:{line}: that mention has already been answered")
    if not subset and (missing := [d.id for d in dialogues if d.labelled() and not answers[d.id]]):
        raise DataError(
            f"{path}: {len(missing)} dialogue(s) have no answers "
            f"(to score the rest, use --subset): {some_of(missing)}"
        )
    return [(d, list(answers[d.id].values())) for d in dialogues if answers[d.id] or not subset]
