"""Writing captions with a pretrained transformers model, for long descriptions and for reading."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
lazy from transformers import AutoImageProcessor, AutoModelForImageTextToText, AutoProcessor

from vlkit.captioning.decoding.kinds import around_blanks, is_flat
from vlkit.captioning.decoding.search import SearchSettings
from vlkit.captioning.results import Alternative, Caption
from vlkit.errors import DataError, ModelError, VlkitError, explain
from vlkit.loading.hub import load_tokenizer, load_weights, loading_quietly, quietly
from vlkit.runtime.hardware import fastest_dtype, varying_lengths
from vlkit.text.english import DANGLING
from vlkit.vision.images import ImageSource, open_image

DEFAULT_PROMPT = "Write a short caption for this image."
_DEFAULT_WORDS = 200
_TOKENS_A_WORD = 4  # a generous bound; the count of words stops most captions sooner
_SIDE = 1024
_MIN_SCORE = -1.5


class TransformersWriter:
    def __init__(
        self, folder: Path, device: torch.device, settings: SearchSettings, prompt: str | None
    ) -> None:
        self.settings, self.max_words = settings, settings.max_words or _DEFAULT_WORDS
        self.batch_size = 4 if device.type == "cpu" else 32
        with loading_quietly(folder):
            dtype = fastest_dtype(device)
            self.model = load_weights(AutoModelForImageTextToText, folder, dtype=dtype).to(device)
            # ViT-GPT2 and its like have no processor that joins pictures and text.
            self._takes_text = self.model.config.model_type != "vision-encoder-decoder"
            kind: Any = AutoProcessor if self._takes_text else AutoImageProcessor
            self.processor: Any = kind.from_pretrained(folder, trust_remote_code=False)
            self.tokenizer = (
                self.processor.tokenizer if self._takes_text else load_tokenizer(folder)
            )
        if hasattr(getattr(self.processor, "image_processor", None), "do_image_splitting"):
            self.processor.image_processor.do_image_splitting = False  # tiles cost 14 times as much
        self._chats = bool(getattr(self.processor, "chat_template", None))
        self._agree_on_padding()
        self.prompt = self._framed(prompt)

    def _agree_on_padding(self) -> None:
        tokenizer = self.tokenizer
        tokenizer.padding_side = "left"
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        for part in self.model.modules():  # BLIP-2 leaves the writing to its language model
            config = getattr(part, "generation_config", None)
            if config is not None and config.pad_token_id is None:
                config.pad_token_id = tokenizer.pad_token_id

    def _framed(self, prompt: str | None) -> str | None:
        """The text that goes in with each picture."""
        if prompt and not self._takes_text:
            raise DataError("this model takes no prompt")
        added = self.tokenizer.added_tokens_decoder.values()
        special = [*self.tokenizer.all_special_tokens, *(t.content for t in added if t.special)]
        if reserved := [token for token in special if token in (prompt or "")]:
            raise DataError(f"the prompt holds '{reserved[0]}', which this model reserves")
        if self._chats:
            content = [{"type": "image"}, {"type": "text", "text": prompt or DEFAULT_PROMPT}]
            chat = [{"role": "user", "content": content}]
            return str(self.processor.apply_chat_template(chat, add_generation_prompt=True))
        if self.model.config.model_type == "paligemma":  # it is always told its task
            return f"{self.processor.image_token}{prompt or 'caption en'}"
        return prompt or None

    def prepare(self, source: ImageSource) -> Image.Image | None:
        """None stands for a blank image."""
        image = open_image(source, min_side=_SIDE)
        if is_flat(image):
            return None
        image.thumbnail((2 * _SIDE, 2 * _SIDE))
        # Processors guess which axis holds the colours, and guess wrong on a side of 1 or 3.
        return image.resize((max(image.width, 32), max(image.height, 32)))

    def write(self, batch: Sequence[Image.Image | None]) -> list[Caption]:
        try:
            return around_blanks(self._sample if self.settings.sample else self._generate, batch)
        except VlkitError:
            raise
        except Exception as error:  # each model's class has errors of its own
            name = self.model.name_or_path
            raise ModelError(f"cannot caption with the model '{name}': {explain(error)}") from error

    def _sample(self, images: list[Image.Image]) -> list[Caption]:
        """One at a time, since a batch shares its random numbers and changes the rounding."""
        captions = []
        for image in images:
            digest = hashlib.sha256(f"{self.settings.seed} {image.size}".encode() + image.tobytes())
            with torch.random.fork_rng():
                torch.manual_seed(int.from_bytes(digest.digest()[:8]))
                captions += self._generate([image])
        return captions

    def _inputs(self, images: list[Image.Image]) -> Any:
        # Some models give a larger picture more tokens.
        text = {"text": [self.prompt] * len(images), "padding": True} if self.prompt else {}
        pictures = [[image] for image in images] if self._chats else images
        inputs = self.processor(images=pictures, **text, return_tensors="pt")
        inputs.pop("labels", None)  # PaliGemma's, for training
        return inputs.to(self.model.device, self.model.dtype)

    def _most_tokens(self, inputs: Any) -> int:
        """What the limit on words needs, or what is left of the model's window."""
        config, most = self.model.config, _TOKENS_A_WORD * self.max_words
        window = getattr(config.get_text_config(decoder=True), "max_position_embeddings", None)
        if window is None:
            return most
        has_prompt = "input_ids" in inputs and not config.is_encoder_decoder
        # Without a prompt, there is a start token, and BLIP-2 puts the picture before that.
        opening = 1 + getattr(config, "num_query_tokens", 0)
        if (left := window - (inputs["input_ids"].shape[1] if has_prompt else opening)) < 1:
            raise DataError(f"the prompt is too long for this model, which reads {window} tokens")
        return int(min(most, left))

    @torch.no_grad()
    def _generate(self, images: list[Image.Image]) -> list[Caption]:
        settings, inputs = self.settings, self._inputs(images)
        limit = _WordLimit(self.tokenizer, self.max_words)
        # These models are large, so they search greedily unless beams were asked for.
        beams = max(settings.beams if "beams" in settings.model_fields_set else 1, settings.n_best)
        sampling = {"temperature": settings.temperature} if settings.sample else {}
        with varying_lengths(), quietly():
            output = self.model.generate(
                **inputs,
                **sampling,
                do_sample=settings.sample,
                num_beams=1 if settings.sample else beams,
                num_return_sequences=settings.n_best,
                max_new_tokens=self._most_tokens(inputs),
                stopping_criteria=[limit],
                return_dict_in_generate=True,
                output_scores=True,
            )
        texts = [within_limit(text, self.max_words) for text in limit.written(output.sequences)]
        found = list(map(Alternative, texts, self._scores(output), strict=True))
        captions = []
        for start in range(0, len(found), settings.n_best):
            own = found[start : start + settings.n_best]
            best, *rest = sorted(own, key=lambda a: (not a.caption, -a.score))
            trusted = best.caption and best.score >= _MIN_SCORE
            captions.append(Caption(*best, "ok" if trusted else "uncertain", None, tuple(rest)))
        return captions

    def _scores(self, output: Any) -> list[float]:
        if getattr(output, "sequences_scores", None) is not None:
            return list(output.sequences_scores.tolist())
        ids = output.sequences[:, -len(output.scores) :]
        steps = zip(output.scores, ids.T, strict=True)
        log_p = torch.cat([s.log_softmax(-1).gather(1, chosen[:, None]) for s, chosen in steps], 1)
        written = ids != self.model.generation_config.pad_token_id
        return list((log_p.where(written, 0).sum(dim=1) / written.sum(dim=1).clamp(min=1)).tolist())


class _WordLimit:
    """Stops each caption of one `generate` call once it has too many words."""

    def __init__(self, tokenizer: Any, max_words: int) -> None:
        self.tokenizer, self.max_words = tokenizer, max_words
        self.start: int | None = None

    def __call__(self, ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        # Models differ in how much of the prompt they give back, but all ask after one new token.
        if self.start is None:
            self.start = ids.shape[1] - 1
        is_long = [len(text.split()) > self.max_words for text in self.written(ids)]
        return torch.tensor(is_long, device=ids.device)

    def written(self, ids: torch.Tensor) -> list[str]:
        return list(self.tokenizer.batch_decode(ids[:, self.start :], skip_special_tokens=True))


def within_limit(text: str, max_words: int) -> str:
    """Text that was stopped by the limit goes back to its last whole sentence or phrase."""
    words = text.split()
    if len(words) <= max_words:
        return " ".join(words)
    words = words[:max_words]
    if sentences := re.match(r".*[^\d\s][.!?](?= |$)", " ".join(words)):
        return sentences[0]
    while len(words) > 1 and words[-1].lower() in DANGLING:
        words.pop()
    return " ".join(words).rstrip(",;:") + "."
