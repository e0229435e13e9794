import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image

from benchmarks.random_models import TINY, save_tokenizer
from vlkit import Captioner
from vlkit.captioning.decoding import transformers_writer
from vlkit.errors import DataError, ModelError

PROMPT = "Question: what is it? Answer:"
PICTURES = [
    Image.fromarray(np.random.default_rng(n).integers(0, 80 * n, (*size, 3), dtype=np.uint8))
    for n, size in enumerate([(56, 56), (84, 140), (112, 56)], start=1)
]
SQUARE = {"size": {"height": 32, "width": 32}}
VISION = TINY | {"image_size": 32, "patch_size": 16, "initializer_range": 0.2}
ENDS = {"bos_token_id": 1, "eos_token_id": 0}
TEXT = TINY | ENDS | {"vocab_size": 2400, "pad_token_id": 0, "initializer_range": 0.2}


def qwen2_vl(tokenizer):
    marks = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>"]
    tokenizer.add_tokens(marks, special_tokens=True)
    start, image, end, video = tokenizer.convert_tokens_to_ids(marks)
    rope = {"rope_type": "default", "mrope_section": [2, 3, 3], "rope_theta": 1e4}
    config = hf.Qwen2VLConfig(
        text_config=TEXT | {"num_key_value_heads": 1, "rope_parameters": rope},
        vision_config={"depth": 1, "embed_dim": 32, "hidden_size": 32, "num_heads": 2},
        vision_start_token_id=start,
        vision_end_token_id=end,
        image_token_id=image,
        video_token_id=video,
    )
    template = "".join(marks[:3]) + "{{ messages[0].content[1].text }} assistant:"
    parts = hf.Qwen2VLImageProcessor(), tokenizer, hf.Qwen2VLVideoProcessor()
    processor = hf.Qwen2VLProcessor(*parts, chat_template=template)
    return hf.Qwen2VLForConditionalGeneration(config), processor


def paligemma(tokenizer):
    images = hf.SiglipImageProcessor(**SQUARE)
    images.image_seq_length = 4
    processor = hf.PaliGemmaProcessor(images, tokenizer)
    text = {"model_type": "gemma", "num_key_value_heads": 1, "head_dim": 16}
    config = hf.PaliGemmaConfig(
        vision_config=VISION | {"projection_dim": 32},
        text_config=TEXT | text,
        image_token_index=processor.image_token_id,
        projection_dim=32,
        hidden_size=32,
        tie_word_embeddings=False,
    )
    return hf.PaliGemmaForConditionalGeneration(config), processor


def blip_2(tokenizer, text=None):
    processor = hf.Blip2Processor(hf.BlipImageProcessor(**SQUARE), tokenizer, num_query_tokens=4)
    opt = {"model_type": "opt", "ffn_dim": 64, "word_embed_proj_dim": 32, "init_std": 0.2}
    config = hf.Blip2Config(
        vision_config=VISION,
        qformer_config=TINY | {"encoder_hidden_size": 32, "initializer_range": 0.2},
        text_config=text or TEXT | opt,
        num_query_tokens=4,
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        initializer_range=0.2,
    )
    return hf.Blip2ForConditionalGeneration(config), processor


def blip_2_t5(tokenizer):
    sizes = {"d_model": 32, "d_ff": 64, "d_kv": 16, "num_layers": 1, "num_heads": 2}
    ids = {"vocab_size": 2400, "pad_token_id": 0, "decoder_start_token_id": 1}
    return blip_2(tokenizer, {"model_type": "t5"} | sizes | ENDS | ids)


def blip(tokenizer):
    ids = {"vocab_size": len(tokenizer), "sep_token_id": 0}
    config = hf.BlipConfig(text_config=TEXT | ids, vision_config=VISION, initializer_range=0.2)
    processor = hf.BlipProcessor(hf.BlipImageProcessor(**SQUARE), tokenizer)
    return hf.BlipForConditionalGeneration(config), processor


def vit_gpt2(tokenizer):
    tokenizer.pad_token = None
    sizes = {"n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": 48, "initializer_range": 0.2}
    parts = hf.ViTConfig(**VISION), hf.GPT2Config(vocab_size=len(tokenizer), **sizes, **ENDS)
    config = hf.VisionEncoderDecoderConfig.from_encoder_decoder_configs(*parts)
    model = hf.VisionEncoderDecoderModel(config)
    model.generation_config = hf.GenerationConfig(decoder_start_token_id=1, num_beams=4, **ENDS)
    return model, hf.ViTImageProcessor(**SQUARE), tokenizer


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folders = {}

    def save(build):
        if build not in folders:
            folder = folders[build] = tmp_path_factory.mktemp(build.__name__)
            save_tokenizer(folder)
            tokenizer = hf.AutoTokenizer.from_pretrained(folder, bos_token="<unk>")
            tokenizer.backend_tokenizer.post_processor = None  # a prompt has no end token
            torch.manual_seed(0)
            for part in build(tokenizer):
                part.save_pretrained(folder)
        return folders[build]

    return save


@pytest.fixture
def load(saved):
    return lambda build, **options: Captioner.from_pretrained(
        saved(build), device="cpu", **{"max_words": 6} | options
    )


@pytest.fixture
def float32(monkeypatch):
    monkeypatch.setattr(transformers_writer, "fastest_dtype", lambda device: torch.float32)


def written_by_transformers(folder, picture, text):
    """The new words alone, for one picture with no padding."""
    model = hf.AutoModelForImageTextToText.from_pretrained(folder)
    if text == "":
        inputs = hf.AutoImageProcessor.from_pretrained(folder)(picture, return_tensors="pt")
    else:
        processor = hf.AutoProcessor.from_pretrained(folder)
        inputs = processor(images=[picture], text=text, return_tensors="pt")
    inputs.pop("labels", None)
    output = model.generate(
        **inputs, max_new_tokens=24, num_beams=1, return_dict_in_generate=True, output_scores=True
    )
    ids = output.sequences[0, -len(output.scores) :]
    return hf.AutoTokenizer.from_pretrained(folder).decode(ids, skip_special_tokens=True)


@pytest.mark.parametrize(
    "build, prompt, text",
    [
        (qwen2_vl, PROMPT, f"<|vision_start|><|image_pad|><|vision_end|>{PROMPT} assistant:"),
        (paligemma, None, "<image>caption en"),
        (paligemma, PROMPT, f"<image>{PROMPT}"),
        (blip, None, None),
        (blip, PROMPT, PROMPT),
        (blip_2, None, None),
        (blip_2, PROMPT, PROMPT),
        (blip_2_t5, PROMPT, PROMPT),
        (vit_gpt2, None, ""),
    ],
    ids=lambda value: getattr(value, "__name__", "text" if value else "none"),
)
def test_a_batch_gets_what_the_model_writes_for_each(saved, load, float32, build, prompt, text):
    captioner = load(build, prompt=prompt)
    results = list(captioner(PICTURES))
    for picture, result in zip(PICTURES, results, strict=True):
        expected = written_by_transformers(saved(build), picture, text)
        assert result.caption == transformers_writer.within_limit(expected, 6) != ""
        assert result.score == pytest.approx(captioner(picture).score, abs=1e-4)
    assert len({result.score for result in results}) == len(PICTURES)


@pytest.mark.parametrize("build", [qwen2_vl, paligemma, blip_2, blip_2_t5, vit_gpt2])
def test_beams_leave_the_prompt_out_too(load, build):
    prompt = None if build is vit_gpt2 else PROMPT
    for result in load(build, prompt=prompt, beams=3, n_best=2)(PICTURES[:2]):
        (other,) = result.alternatives
        assert result.caption and "Question" not in result.caption + other.caption
        assert other.score <= result.score < 0


@pytest.mark.parametrize("build", [qwen2_vl, vit_gpt2])
def test_samples_follow_from_the_seed_and_the_picture_alone(load, build):
    options = {"sample": True, "n_best": 2}
    captioner, state = load(build, seed=3, **options), torch.get_rng_state()
    first = list(captioner(PICTURES))
    assert torch.equal(state, torch.get_rng_state())
    assert list(captioner([PICTURES[2], *PICTURES, PICTURES[0]])) == [first[2], *first, first[0]]
    assert load(build, seed=3, **options)(PICTURES[1]) == first[1]
    assert load(build, seed=4, **options)(PICTURES[1]).caption != first[1].caption
    assert first[0].caption != first[0].alternatives[0].caption


def test_a_caption_ends_with_the_models_window(load):
    captioner = load(vit_gpt2, max_words=1000)
    captioner.writer.model.generation_config.suppress_tokens = [0]  # it never ends by itself
    assert captioner(PICTURES[0]).caption


def test_a_prompt_that_the_model_cannot_take_is_refused(load):
    with pytest.raises(DataError, match="takes no prompt"):
        load(vit_gpt2, prompt=PROMPT)
    with pytest.raises(DataError, match="reserves"):
        load(qwen2_vl, prompt="What is <|image_pad|>?")
    with pytest.raises(DataError, match="prompt is too long"):
        load(blip_2, prompt="cat " * 3000)(PICTURES[0])


def test_a_model_that_fails_to_write_gives_an_error_of_ours(load):
    captioner = load(paligemma)
    captioner.writer.processor.image_seq_length = 3  # the model makes four
    with pytest.raises(ModelError, match="cannot caption with"):
        captioner(PICTURES[0])
