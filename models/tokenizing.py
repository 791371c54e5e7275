"""Turning text into the token ids that a SigLIP or CLIP checkpoint was trained on."""

import string
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from infer_cli.errors import ModelError
from infer_cli.formats.folders import Folder
from infer_cli.models.configs import read_config

_SETTINGS = "tokenizer_config.json"
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_CLIP_WORD = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"
_CLIP_START, _CLIP_END = "<|startoftext|>", "<|endoftext|>"


class Tokenizer(NamedTuple):
    encode: Callable[[str], list[int]]  # The result has the start and end tokens, and no padding.
    padding: int
    unknown: int | None  # The id for characters that the vocabulary lacks.


def tokenizer_files(name: str, folder: Folder) -> list[Path]:
    """Fetch the vocabulary, in the first form that the checkpoint has, and then any settings."""
    for names in _READERS:
        if all(map(folder.has, names)):
            return folder.fetch([*names, *filter(folder.has, [_SETTINGS])])
    forms = ", or ".join(" and ".join(names) for names in _READERS)
    raise ModelError(f"{name} has no tokenizer", hint=f"put its {forms} beside the weights")


def read_tokenizer(files: list[Path]) -> Tokenizer:
    read = next(read for names, read in _READERS.items() if names[0] == files[0].name)
    try:
        return read(*files)
    except ModelError:
        raise
    except Exception as error:  # The tokenizers library raises nothing narrower.
        hint = "download it again; in a git clone, run git lfs pull"
        raise ModelError(f"cannot read {files[0]}: {error}", hint=hint) from error


def _sentencepiece(vocabulary: Path, settings: Path | None = None) -> Tokenizer:
    """The first SigLIP's. It was trained on lower case without punctuation."""
    from sentencepiece import SentencePieceProcessor

    pieces = SentencePieceProcessor(model_proto=vocabulary.read_bytes())

    def encode(text: str) -> list[int]:
        return [*pieces.encode(text.lower().translate(_NO_PUNCTUATION)), pieces.eos_id()]

    return Tokenizer(encode, pieces.eos_id(), pieces.unk_id())


def _whole(vocabulary: Path, settings: Path | None = None) -> Tokenizer:
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_buffer(vocabulary.read_bytes())
    tokenizer.no_padding()
    tokenizer.no_truncation()
    pad = (read_config(settings) if settings else {}).get("pad_token")
    pad = pad["content"] if isinstance(pad, dict) else pad
    padding = tokenizer.token_to_id(pad) if pad else None

    def encode(text: str) -> list[int]:
        return list(tokenizer.encode(text.lower()).ids)  # SigLIP 2's file leaves the case to us.

    return Tokenizer(
        encode, encode("")[-1] if padding is None else padding, tokenizer.token_to_id("<unk>")
    )


def _clip_merges(vocabulary: Path, merges: Path, settings: Path | None = None) -> Tokenizer:
    from tokenizers import Regex, models, normalizers, pre_tokenizers
    from tokenizers import Tokenizer as Pipeline

    pairs = models.BPE.from_file(str(vocabulary), str(merges), end_of_word_suffix="</w>")
    tokenizer: Any = Pipeline(pairs)
    tokenizer.normalizer = normalizers.NFC()
    words = pre_tokenizers.Split(Regex(_CLIP_WORD), "removed", invert=True)
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, as_bytes])
    ids = tokenizer.get_vocab()
    start, end = ids[_CLIP_START], ids[_CLIP_END]
    return Tokenizer(lambda text: [start, *tokenizer.encode(text.lower()).ids, end], end, None)


_READERS: dict[tuple[str, ...], Callable[..., Tokenizer]] = {
    ("spiece.model",): _sentencepiece,
    ("tokenizer.json",): _whole,
    ("vocab.json", "merges.txt"): _clip_merges,
}
