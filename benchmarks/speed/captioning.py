"""From JPEG files to captions."""

import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image

from benchmarks.speed.timing import DTYPE, compare
from vlkit import Captioner
from vlkit.captioning.decoding.transformers_writer import DEFAULT_PROMPT
from vlkit.loading.hub import fetch, load_weights

SMOLVLM = "HuggingFaceTB/SmolVLM-500M-Instruct"
_FEW = 8


def opened(paths: list[Path]) -> list[Image.Image]:
    return [Image.open(path).convert("RGB") for path in paths]


@torch.no_grad()
def time_captioning(photos: list[Path]) -> None:
    captioner, count, few = Captioner.from_pretrained(device="cpu"), len(photos), photos[:_FEW]
    writer = captioner.writer
    length = round(np.mean([len(result.caption.split()) for result in captioner(photos)])) + 1
    same = {"num_beams": writer.settings.beams, "min_new_tokens": length, "max_new_tokens": length}

    def ours() -> None:
        list(captioner(photos))

    folder = fetch(SMOLVLM)
    smolvlm = load_weights(transformers.AutoModelForImageTextToText, folder, dtype=DTYPE)
    processor = transformers.AutoProcessor.from_pretrained(folder, do_image_splitting=False)
    content = [{"type": "image"}, {"type": "text", "text": DEFAULT_PROMPT}]
    chat = [{"role": "user", "content": content}]
    prompts = [processor.apply_chat_template(chat, add_generation_prompt=True)] * len(few)

    def with_smolvlm() -> None:
        inputs = processor(images=[[i] for i in opened(few)], text=prompts, return_tensors="pt")
        smolvlm.generate(**inputs.to(DTYPE), max_new_tokens=20, do_sample=False)

    sizes = count, len(few)
    compare("A JPEG to a caption", "SmolVLM-500M, greedy, no tiles", ours, with_smolvlm, sizes)

    blip = transformers.BlipForConditionalGeneration(transformers.BlipConfig()).to(DTYPE).eval()
    for_blip = transformers.BlipImageProcessor()

    def with_blip() -> None:
        blip.generate(for_blip(opened(few), return_tensors="pt").pixel_values.to(DTYPE), **same)

    compare("The same", "BLIP-base, random weights, same beam and length", ours, with_blip, sizes)

    folder = writer.encoder.backbone.folder
    tower = load_weights(transformers.SiglipVisionModel, folder, dtype=DTYPE)
    resize = transformers.AutoImageProcessor.from_pretrained(folder)

    def embed() -> None:
        for start in range(0, count, 16):
            pixels = resize(opened(photos[start : start + 16]), return_tensors="pt").pixel_values
            tower(pixels.to(DTYPE))

    compare("The same", "Only embedding it with SigLIP 2", ours, embed, (count, count))

    with tempfile.TemporaryDirectory() as scratch:
        large = [_enlarged(path, Path(scratch)) for path in photos]
        work = f"A 12-megapixel JPEG of {np.mean([p.stat().st_size for p in large]) / 1e6:.1f} MB"
        compare(
            work, "vlkit on the small files", lambda: list(captioner(large)), ours, (count,) * 2
        )


def _enlarged(path: Path, folder: Path) -> Path:
    """With a sensor's noise, or the file would be far smaller than a camera's."""
    pixels = np.asarray(opened([path])[0].resize((4000, 3000)), np.int16)
    noise = np.random.default_rng(0).integers(-5, 6, (3000, 4000, 1), np.int16)
    Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8)).save(
        target := folder / path.name, "JPEG", quality=90
    )
    return target
