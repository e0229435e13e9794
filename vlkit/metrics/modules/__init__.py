"""vlkit's metrics as local `evaluate` modules: `evaluate.load(module_path("cider_d"))`."""

from pathlib import Path

from vlkit.errors import DataError

NAMES = ("bleu", "rouge_l", "cider_d", "image_text_match")


def module_path(name: str) -> str:
    if name not in NAMES:
        raise DataError(f"there is no metric '{name}'; choose from {', '.join(NAMES)}")
    return str(Path(__file__).with_name(f"{name}.py"))
