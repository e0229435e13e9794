"""Writing captions with a pretrained transformers model, for long descriptions and for reading."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from vlkit.captioning.decoding.kinds import around_blanks, is_flat
from vlkit.captioning.decoding.search import SearchSettings
from vlkit.captioning.results import Alternative, Caption
from vlkit.errors import DataError
from vlkit.loading.hub import load_weights, loading_quietly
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
        from transformers import AutoModelForImageTextToText, AutoProcessor

        self.settings, self.max_words = settings, settings.max_words or _DEFAULT_WORDS
        self.batch_size = 4 if device.type == "cpu" else 32
        self._seeds = torch.Generator().manual_seed(settings.seed)
        with loading_quietly(folder):
            dtype = fastest_dtype(device)
            self.model = load_weights(AutoModelForImageTextToText, folder, dtype=dtype).to(device)
            self.processor: Any = AutoProcessor.from_pretrained(folder, trust_remote_code=False)
        self.processor.tokenizer.padding_side = "left"
        if hasattr(self.processor.image_processor, "do_image_splitting"):
            self.processor.image_processor.do_image_splitting = False  # tiles cost 14 times as much
        self.prompt = prompt
        if self.processor.chat_template:
            content = [{"type": "image"}, {"type": "text", "text": prompt or DEFAULT_PROMPT}]
            chat = [{"role": "user", "content": content}]
            self.prompt = self.processor.apply_chat_template(chat, add_generation_prompt=True)
        if reserved := [
            t for t in self.processor.tokenizer.all_special_tokens if t in (prompt or "")
        ]:
            raise DataError(f"the prompt holds '{reserved[0]}', which this model reserves")

    def prepare(self, source: ImageSource) -> Image.Image | None:
        """None stands for a blank image."""
        image = open_image(source, min_side=_SIDE)
        if is_flat(image):
            return None
        image.thumbnail((2 * _SIDE, 2 * _SIDE))
        # Processors guess which axis holds the colours, and guess wrong on a side of 1 or 3.
        return image.resize((max(image.width, 32), max(image.height, 32)))

    def write(self, batch: Sequence[Image.Image | None]) -> list[Caption]:
        return around_blanks(self._generate, batch)

    @torch.no_grad()
    def _generate(self, images: list[Image.Image]) -> list[Caption]:
        settings, chats = self.settings, bool(self.processor.chat_template)
        inputs = self.processor(
            images=[[image] for image in images] if chats else images,
            text=[self.prompt] * len(images) if self.prompt else None,
            return_tensors="pt",
        ).to(self.model.device, self.model.dtype)
        skip = (
            inputs["input_ids"].shape[1]
            if chats and not self.model.config.is_encoder_decoder
            else 0
        )

        def decode(ids: torch.Tensor) -> list[str]:
            return list(self.processor.batch_decode(ids[:, skip:], skip_special_tokens=True))

        def too_long(ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            return torch.tensor([len(t.split()) > self.max_words for t in decode(ids)]).to(
                ids.device
            )

        # These models are large, so they search greedily unless beams were asked for.
        beams = max(settings.beams if "beams" in settings.model_fields_set else 1, settings.n_best)
        strategy = (
            {"temperature": settings.temperature} if settings.sample else {"num_beams": beams}
        )
        with varying_lengths(), torch.random.fork_rng(enabled=settings.sample):
            if settings.sample:
                torch.manual_seed(int(torch.randint(2**31, (), generator=self._seeds)))
            output = self.model.generate(
                **inputs,
                **strategy,
                do_sample=settings.sample,
                num_return_sequences=settings.n_best,
                max_new_tokens=_TOKENS_A_WORD * self.max_words,
                stopping_criteria=[too_long],
                return_dict_in_generate=True,
                output_scores=True,
            )
        texts = [within_limit(text, self.max_words) for text in decode(output.sequences)]
        found = list(map(Alternative, texts, self._scores(output)))
        captions = []
        for start in range(0, len(found), settings.n_best):
            best, *rest = sorted(found[start : start + settings.n_best], key=lambda a: -a.score)
            trusted = best.caption and best.score >= _MIN_SCORE
            captions.append(Caption(*best, "ok" if trusted else "uncertain", None, tuple(rest)))
        return captions

    def _scores(self, output: Any) -> list[float]:
        if getattr(output, "sequences_scores", None) is not None:
            return list(output.sequences_scores.tolist())
        ids = output.sequences[:, -len(output.scores) :]
        steps = zip(output.scores, ids.T, strict=True)
        log_p = torch.cat([s.log_softmax(-1).gather(1, chosen[:, None]) for s, chosen in steps], 1)
        padding = self.model.generation_config.pad_token_id
        written = ids != (self.processor.tokenizer.pad_token_id if padding is None else padding)
        return list((log_p.where(written, 0).sum(dim=1) / written.sum(dim=1).clamp(min=1)).tolist())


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
