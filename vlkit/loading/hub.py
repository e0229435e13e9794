"""Turning a model's name into a local folder, and loading transformers models from it."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vlkit.errors import ModelError, VlkitError, explain
from vlkit.loading.snapshots import commit_of, snapshot

# A model's config could otherwise name kernels, which transformers fetches from the Hub and runs.
NO_KERNELS = {"attn_implementation": None, "experts_implementation": None}
# For other methods, transformers fetches kernels whatever it is told.
_QUANTISED_WITHOUT_KERNELS = {"awq", "bitsandbytes", "gptq", "hqq", "quanto", "torchao"}
_BUILT_WITH_KERNELS = ("mra", "rwkv", "sam3_video", "yoso")  # and so it does for these, on a GPU


def fetch(name: str | Path, revision: str | None = None) -> Path:
    """The folder `name`, or the cached copy of that Hub model, downloaded on first use.

    The revision may also follow the name, as in `owner/model@v2`. Naming a branch or a tag brings
    the cache up to date with it.
    """
    if Path(name).is_dir():
        return Path(name)
    repository, named = split_revision(str(name))
    if named and revision and named != revision:
        raise ModelError(f"'{repository}' was given two revisions: '{named}' and '{revision}'")
    return snapshot(repository, named or revision)


def split_revision(name: str) -> tuple[str, str | None]:
    """`owner/model@v2` as its two parts. A folder's name stays whole."""
    repository, _, revision = name.partition("@")
    return (name, None) if Path(name).is_dir() else (repository, revision or None)


def pin(name: str, folder: Path) -> tuple[str, str | None]:
    """A name and revision that will find these very weights again, from any working folder."""
    if Path(name).is_dir():
        return str(folder.resolve()), None
    return split_revision(name)[0], revision_of(folder)


def revision_of(folder: Path) -> str:
    """What identifies a model: its Hub commit, or else a hash of its weights and configs."""
    if commit := commit_of(folder):
        return commit
    digest = hashlib.sha256()
    for path in sorted([*folder.glob("*.safetensors"), *folder.glob("*config.json")]):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


@contextmanager
def loading(name: str | Path) -> Iterator[None]:
    """Turn whatever a library raises while it loads a model into one `ModelError`."""
    try:
        yield
    except VlkitError:
        raise
    except Exception as error:
        # transformers would tell the user to set an option that vlkit does not offer.
        has_code = "trust_remote_code=True" in str(error)
        cause = "it needs code of its own, which vlkit never runs" if has_code else explain(error)
        raise ModelError(f"cannot load the model '{name}': {cause}") from error


@contextmanager
def loading_quietly(name: str | Path) -> Iterator[None]:
    """The same for transformers, which meanwhile says nothing and asks nothing."""
    from transformers import dynamic_module_utils as remote_code

    # open_clip does not pass `trust_remote_code=False` on. Given no time to ask the user whether
    # to run a model's code, transformers refuses it.
    patience, remote_code.TIME_OUT_REMOTE_CODE = remote_code.TIME_OUT_REMOTE_CODE, 0
    try:
        with quietly(), loading(name):
            yield
    finally:
        remote_code.TIME_OUT_REMOTE_CODE = patience


@contextmanager
def quietly() -> Iterator[None]:
    """Hold back the notes and progress bars of transformers."""
    from transformers.utils import logging as chatter

    verbosity, bars = chatter.get_verbosity(), chatter.is_progress_bar_enabled()
    chatter.set_verbosity_error()
    chatter.disable_progress_bar()
    try:
        yield
    finally:
        chatter.set_verbosity(verbosity)
        if bars:
            chatter.enable_progress_bar()


def load_weights(model_class: Any, folder: Path, **options: Any) -> Any:
    """`from_pretrained`, except that it fetches no code, and that missing weights are an error."""
    require_safetensors(folder)
    refuse_kernels(folder)
    model, report = model_class.from_pretrained(
        folder,
        use_safetensors=True,
        trust_remote_code=False,
        use_kernels=False,  # on a GPU, the default downloads compiled code from the Hub and runs it
        output_loading_info=True,
        **NO_KERNELS | options,
    )
    if missing := sorted(report["missing_keys"]):
        raise ModelError(f"the model in {folder} lacks weights, such as {missing[0]}")
    return model.eval().requires_grad_(False)


def load_tokenizer(folder: Path) -> Any:
    """Without its files, transformers makes an empty one, to which all texts are the same."""
    from transformers import AutoTokenizer

    tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    files = tokenizer.vocab_files_names.values()  # none for a tokenizer of bytes
    if files and not any((folder / name).exists() for name in ["tokenizer.json", *files]):
        raise ModelError(f"the model in {folder} lacks its tokenizer's vocabulary")
    return tokenizer


def require_safetensors(folder: Path) -> None:
    if not any(folder.glob("*.safetensors")):
        raise ModelError(
            f"the model in {folder} has no safetensors weights, and vlkit loads no pickled ones"
        )


def refuse_kernels(name: str | Path) -> None:
    """Goes by the model's config, since building the model would already fetch them."""
    from transformers import PreTrainedConfig

    def check(fields: dict[str, Any]) -> dict[str, Any]:
        if (method := fields.get("quant_method")) and method not in _QUANTISED_WITHOUT_KERNELS:
            raise ModelError(
                f"the model in {name} is quantised with {method}, which may run code from the "
                "Hub: use its unquantised weights"
            )
        if (kind := fields.get("model_type")) in _BUILT_WITH_KERNELS:
            raise ModelError(
                f"the model in {name} is of the type {kind}, which may run code from the Hub: "
                "use another architecture"
            )
        return fields

    config, _ = PreTrainedConfig.get_config_dict(name)
    json.loads(json.dumps(config), object_hook=check)  # at any depth
