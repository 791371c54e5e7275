"""Each form of vocabulary, without transformers. tests/spec/test_words.py compares with that."""

import json

import sentencepiece
import tokenizers
from category_support import sentencepiece_model

from infer_cli.formats.folders import LocalFolder
from infer_cli.models.tokenizing import read_tokenizer, tokenizer_files


def tokenizer_in(folder):
    return read_tokenizer(tokenizer_files("m", LocalFolder(folder)))


def test_sentencepiece_gets_lower_case_without_punctuation(tmp_path):
    (tmp_path / "spiece.model").write_bytes(sentencepiece_model())
    pieces = sentencepiece.SentencePieceProcessor(model_proto=sentencepiece_model())
    assert tokenizer_in(tmp_path).encode("A Lazy-Dog!") == [*pieces.encode("a lazydog"), 1]


def test_merges(tmp_path):
    tokens = ["<|startoftext|>", "<|endoftext|>", "d", "o", "g</w>", "do", "dog</w>", "!</w>"]
    (tmp_path / "vocab.json").write_text(json.dumps({token: n for n, token in enumerate(tokens)}))
    (tmp_path / "merges.txt").write_text("#version: 0.2\nd o\ndo g</w>\n")
    assert tokenizer_in(tmp_path).encode("Dog! og") == [0, 6, 7, 3, 4, 1]


def test_a_whole_tokenizer_is_neither_cut_nor_padded_by_its_own_settings(tmp_path):
    ids = {"<pad>": 0, "<eos>": 1, "<unk>": 2, "dog": 3}
    whole = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, "<unk>"))
    whole.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    ending = tokenizers.processors.TemplateProcessing("$A <eos>", special_tokens=[("<eos>", 1)])
    whole.post_processor = ending
    whole.enable_truncation(2)
    whole.enable_padding(length=9)
    whole.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text('{"pad_token": {"content": "<pad>"}}')
    encode, padding, unknown = tokenizer_in(tmp_path)
    assert (encode("Dog cat dog"), padding, unknown) == ([3, 2, 3, 1], 0, 2)
