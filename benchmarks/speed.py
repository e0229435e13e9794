"""Time vlkit and its peers in one run, in turns, and print medians and ratios.

    python -m benchmarks.speed PHOTOS CAPTIONS

PHOTOS is a folder of JPEG files. CAPTIONS holds images with five raw captions each. Models are
loaded and warmed up before timing. Peers are batched, and use bfloat16 where vlkit does.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path

import torch
import transformers
from PIL import Image
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from vlkit import Captioner
from vlkit.captioning.transformers_writer import DEFAULT_PROMPT
from vlkit.data.captions import read_captions
from vlkit.hardware import fastest_dtype
from vlkit.hub import fetch, load_weights
from vlkit.metrics import tokenizer
from vlkit.metrics.captions import score_captions
from vlkit.vision.files import find_images

DTYPE = fastest_dtype(torch.device("cpu"))
ROUNDS = 3
Job = Callable[[], object]


def compare(work: str, peer: str, ours: Job, theirs: Job, items: tuple[int, int] = (1, 1)) -> None:
    """`items` is how many each side does in a call: a slow peer gets fewer."""
    seconds: list[list[float]] = [[], []]
    for _ in range(1 + ROUNDS):
        for job, count, own in zip((ours, theirs), items, seconds, strict=True):
            start = time.perf_counter()
            with torch.no_grad(), redirect_stdout(None):
                job()
            own.append((time.perf_counter() - start) / count)
    us, them = (statistics.median(own[1:]) for own in seconds)
    print(
        f"| {work} | {peer} | {1e3 * us:,.0f} | {1e3 * them:,.0f} | {them / us:.1f}x |", flush=True
    )


def captioning(photos: list[Path]) -> None:
    captioner = Captioner.from_pretrained(device="cpu")
    folder = captioner.writer.encoder.checkpoint.folder
    tower = load_weights(transformers.SiglipVisionModel, folder, dtype=DTYPE)
    resize = transformers.AutoImageProcessor.from_pretrained(folder)
    folder = fetch("HuggingFaceTB/SmolVLM-256M-Instruct")
    smolvlm = load_weights(transformers.AutoModelForImageTextToText, folder, dtype=DTYPE)
    processor = transformers.AutoProcessor.from_pretrained(folder, do_image_splitting=False)
    content = [{"type": "image"}, {"type": "text", "text": DEFAULT_PROMPT}]
    chat = [{"role": "user", "content": content}]
    prompt, few = processor.apply_chat_template(chat, add_generation_prompt=True), photos[:8]

    def ours() -> None:
        list(captioner(photos))

    def embed() -> None:
        for start in range(0, len(photos), 16):
            images = [Image.open(path).convert("RGB") for path in photos[start : start + 16]]
            tower(resize(images, return_tensors="pt").pixel_values.to(DTYPE))

    def generate() -> None:
        images = [[Image.open(path).convert("RGB")] for path in few]
        inputs = processor(images=images, text=[prompt] * len(few), return_tensors="pt")
        smolvlm.generate(**inputs.to(DTYPE), max_new_tokens=20, do_sample=False)

    count = len(photos)
    compare(
        "A JPEG to a caption", "SmolVLM-256M, greedy, no tiles", ours, generate, (count, len(few))
    )
    compare("The same", "Only embedding it with SigLIP 2", ours, embed, (count, count))


def scoring(path: Path) -> None:
    images = [image.captions for image in read_captions(path) if len(image.captions) == 5][:5000]
    predictions, references = [own[0] for own in images], [own[1:] for own in images]

    def ours() -> None:
        tokenizer._split.cache_clear()
        score_captions(predictions, references)

    def theirs() -> None:
        gold, written = (
            PTBTokenizer().tokenize(
                {n: [{"caption": c} for c in own] for n, own in enumerate(side)}
            )
            for side in (references, [[text] for text in predictions])
        )
        for scorer in (Bleu(), Rouge(), Cider()):
            scorer.compute_score(gold, written)

    compare(f"Scoring {len(images):,} raw captions", "pycocoevalcap", ours, theirs)


def starting() -> None:
    def python(*arguments: str) -> Job:
        return lambda: subprocess.run([sys.executable, *arguments], capture_output=True, check=True)

    jobs = python("-m", "vlkit", "--help"), python("-c", "import torch")
    compare("`vlkit --help`", "`import torch`", *jobs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("captions", type=Path)
    arguments = parser.parse_args()
    print(f"{os.cpu_count()} cores, {torch.backends.cpu.get_cpu_capability()}, {DTYPE}\n")
    print("| Work | Peer | vlkit, ms | Peer, ms | Ratio |\n|---|---|---|---|---|")
    captioning(list(find_images([arguments.photos])))
    scoring(arguments.captions)
    starting()


if __name__ == "__main__":
    main()
