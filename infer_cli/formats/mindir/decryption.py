"""Decrypting MindSpore's encrypted exports.

A file is a run of blocks. Each has a signature, a 16-byte tag (GCM only, and not in old releases
such as 1.3), a length, and then the IV and the ciphertext, each after its own length. Numbers are
little-endian int32.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from infer_cli.errors import ModelError, install_hint

_GCM, _CBC, _SM4 = b"\xd8\x5e\x3a\x7f", b"\xd9\x5e\x3a\x7f", b"\xda\x5e\x3a\x7f"
_KEY_LENGTHS = (16, 24, 32)


class _Block(NamedTuple):
    """One separately encrypted part of a file."""

    signature: bytes
    tag: bytes | None
    iv: bytes
    ciphertext: memoryview


def is_encrypted(data: bytes) -> bool:
    return data[:4] in (_GCM, _CBC, _SM4)


def wrong_key(path: Path) -> ModelError:
    hint = "the key file holds the bytes that were given to mindspore.export as enc_key"
    return ModelError(f"the key is wrong for {path}, or the file is damaged", hint=hint)


def decryptions(data: bytes, key: bytes | None, path: Path) -> Iterator[bytes]:
    """Yield the plain text for each form of the key. With no tag, only parsing can confirm it."""
    if key is None:
        raise ModelError(f"{path} is encrypted, and the key is missing", hint="give --key-file")
    # An editor ends the file with a newline, but a random key may end with that byte too.
    forms = (key, key.removesuffix(b"\n"), key.removesuffix(b"\r\n"), key.rstrip(b"\r\n"))
    if not (keys := [form for form in dict.fromkeys(forms) if len(form) in _KEY_LENGTHS]):
        reason = f"it has {len(forms[-1])} bytes, and an AES key has 16, 24 or 32"
        raise ModelError(f"the key is wrong: {reason}", hint=wrong_key(path).hint)
    try:
        from cryptography.exceptions import InvalidTag
    except ImportError:
        message = f"{path} is encrypted, and opening it needs the crypto extra"
        raise ModelError(message, hint=install_hint("crypto")) from None
    blocks = list(_blocks(memoryview(data), path))
    for candidate in keys:
        try:
            plain = b"".join(_decrypt(block, candidate) for block in blocks)
        except (InvalidTag, ValueError):
            continue
        yield plain


def _blocks(data: memoryview, path: Path) -> Iterator[_Block]:
    def int32(at: int) -> int:
        return int.from_bytes(data[at : at + 4], "little")

    def lengths_agree(at: int) -> bool:
        iv = int32(at + 4)
        return iv in (12, 16) and int32(at) == 8 + iv + int32(at + 8 + iv)

    while data:
        signature = bytes(data[:4])
        start = 20 if signature == _GCM and not lengths_agree(4) else 4
        end = start + 4 + int32(start)
        if not is_encrypted(signature) or not lengths_agree(start) or end > len(data):
            raise ModelError(f"{path} is cut off or damaged", hint="copy or export it again")
        iv_end = start + 8 + int32(start + 4)
        tag = bytes(data[4:start]) or None
        yield _Block(signature, tag, bytes(data[start + 8 : iv_end]), data[iv_end + 4 : end])
        data = data[end:]


def _decrypt(block: _Block, key: bytes) -> bytes:
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
    from cryptography.hazmat.primitives.padding import PKCS7

    if block.signature == _GCM:
        # MindSpore stores 16 bytes of IV, and uses 12.
        stream = Cipher(algorithms.AES(key), modes.GCM(block.iv[:12], block.tag)).decryptor()
        return stream.update(block.ciphertext) + (stream.finalize() if block.tag else b"")
    algorithm = algorithms.AES(key) if block.signature == _CBC else algorithms.SM4(key)
    chain, unpadder = Cipher(algorithm, modes.CBC(block.iv)).decryptor(), PKCS7(128).unpadder()
    return unpadder.update(chain.update(block.ciphertext) + chain.finalize()) + unpadder.finalize()
