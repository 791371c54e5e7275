"""Tiny image-text models made by transformers, and folders of examples."""

import io
import json
import string
from functools import cache

import numpy as np
from common import BLUE, GREEN, PHOTOS, RED
from PIL import Image
from torch_support import import_libraries, seeded

TOWER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
TOWER |= {"num_attention_heads": 2}
SENTENCES = ["a photo of a dog", "the quick brown fox jumps over lazy cats", "object 0123456789"]
COLORS = {"red": RED, "green": GREEN, "blue": BLUE}


@cache
def sentencepiece_model():
    import sentencepiece

    ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SENTENCES * 9),
        model_writer=(file := io.BytesIO()),
        vocab_size=44,
        hard_vocab_limit=False,
        minloglevel=2,
        **ids,
    )
    return file.getvalue()


def tiny_pair(folder, kind="siglip"):
    """Save a SigLIP or CLIP checkpoint. Return transformers' model, tokenizer and processor."""
    import_libraries()
    import transformers as hf

    folder.mkdir(parents=True)
    text = TOWER | {"vocab_size": 200, "max_position_embeddings": 32}
    vision = TOWER | {"image_size": 16, "patch_size": 8}
    if kind == "siglip":
        (folder / "spiece.model").write_bytes(sentencepiece_model())
        tokenizer = hf.SiglipTokenizer(str(folder / "spiece.model"), model_max_length=32)
        text |= {"bos_token_id": None, "eos_token_id": 1}
        model = hf.SiglipModel(hf.SiglipConfig(text_config=text, vision_config=vision))
        processor = hf.SiglipImageProcessorPil(size={"height": 16, "width": 16})
    else:
        characters = string.ascii_lowercase + string.digits + string.punctuation + "Ã©"
        tokens = [*characters, *(f"{c}</w>" for c in characters), "do", "dog</w>", "ph"]
        tokens += ["<|startoftext|>", "<|endoftext|>"]
        vocabulary = {token: number for number, token in enumerate(tokens)}
        merges = [("d", "o"), ("do", "g</w>"), ("p", "h")]
        (folder / "vocab.json").write_text(json.dumps(vocabulary))
        (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *map(" ".join, merges)]))
        tokenizer = hf.CLIPTokenizer(vocabulary, merges, model_max_length=32)
        text |= {"bos_token_id": len(tokens) - 2, "eos_token_id": len(tokens) - 1}
        config = hf.CLIPConfig(text_config=text, vision_config=vision, projection_dim=24)
        model = hf.CLIPModel(config)
        processor = hf.CLIPImageProcessorPil(size={"shortest_edge": 16}, crop_size=16)
    seeded(model).logit_scale.data.fill_(2.5)
    if kind == "siglip":
        model.logit_bias.data.fill_(-8)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, tokenizer, processor


def photos():
    return [Image.open(path).convert("RGB") for path in sorted(PHOTOS.glob("*.jpg"))]


def save_examples(folder, counts, seed=0):
    """Noisy pictures of each colour in `counts`, in a folder of its name."""
    random = np.random.default_rng(seed)
    for name, count in counts.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            pixels = COLORS[name] + random.normal(0, 15, 3) + random.normal(0, 10, (8, 8, 3))
            picture = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
            picture.save(folder / name / f"{number}.png")
    return folder
