"""Model folders with random weights, for machines with no network and for quick tests."""

from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

SMOLLM2_135M = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}
TINY = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
_TEXT = Path(__file__).parents[1] / "recipes" / "synthetic_dialogues.toml"


def save_tokenizer(folder: Path) -> int:
    """Byte-level, with a padding token that is also the end token. Returns its size."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=1200,
        special_tokens=["<eos>", "<unk>"],
        initial_alphabet=alphabet,
        show_progress=False,
    )
    tokenizer.train([str(_TEXT)], trainer)
    tokenizer.post_processor = processors.TemplateProcessing("$A <eos>", None, [("<eos>", 0)])
    wrapped = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<eos>", pad_token="<eos>"
    )
    wrapped.save_pretrained(folder)
    return len(wrapped)


def save_backbone(folder: Path, family: str = "Siglip", tiny: bool = False, seed: int = 0) -> Path:
    """`Siglip`, `Siglip2` or `CLIP`. Unless tiny, it has the base model's sizes."""
    torch.manual_seed(seed)
    side, sizes = (128, TINY) if tiny else (224, {})
    text = sizes | {"vocab_size": save_tokenizer(folder), "bos_token_id": 0, "eos_token_id": 0}
    vision = sizes | {"image_size": side, "patch_size": 16}
    config = getattr(transformers, f"{family}Config")(text_config=text, vision_config=vision)
    getattr(transformers, f"{family}Model")(config).save_pretrained(folder)
    square = {"height": side, "width": side}
    options = {
        "Siglip": {"size": square},
        "Siglip2": {"max_num_patches": 64},
        "CLIP": {"size": {"shortest_edge": side}, "crop_size": square},
    }
    getattr(transformers, f"{family}ImageProcessorPil")(**options[family]).save_pretrained(folder)
    return folder


def save_language_model(folder: Path, tiny: bool = False) -> Path:
    torch.manual_seed(0)
    size = save_tokenizer(folder)
    sizes = TINY | {"vocab_size": size, "initializer_range": 0.2} if tiny else SMOLLM2_135M
    transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes)).save_pretrained(folder)
    return folder
