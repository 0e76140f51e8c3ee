"""Keeps compiled code from one run to the next, in the parent's temporary folder.

A template's text can come from a vault or, if the author trusts it, from an object. So each file is
named and encrypted by its source and by a secret of the parent's: only a run that has that very
source finds the file, and can read it.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import marshal
import os
import tempfile
from typing import Any

MAX_BYTES = 32 << 20
NONCE_BYTES = 16

_folder = ""
_secret = os.urandom(32)


def open_in(folder: str) -> None:
    """Called last in the parent. Nothing is kept until then."""
    global _folder
    _folder = folder


def get(source: bytes) -> Any:
    """Returns what was put there for a source, or None."""
    if not _folder:
        return None
    key, path = _locate(source)
    try:
        with open(path, "rb", buffering=0) as file:
            content = file.read()
        return marshal.loads(_crypt(key + content[:NONCE_BYTES], content[NONCE_BYTES:]))
    except (OSError, EOFError):  # it is not there, or has been cut short
        return None


def put(source: bytes, value: Any) -> None:
    if not _folder:
        return
    (key, path), nonce = _locate(source), os.urandom(NONCE_BYTES)
    with contextlib.suppress(OSError):  # the disk may be full, or a cleaner at work
        _make_room()
        with tempfile.NamedTemporaryFile(delete=False) as file:  # if this fails, it goes with the run's folder
            file.write(nonce + _crypt(key + nonce, marshal.dumps(value)))
        os.replace(file.name, path)  # other runs read at the same time, and must never see half of it


def _locate(source: bytes) -> tuple[bytes, str]:
    digest = hashlib.sha512(_secret + source).digest()
    return digest[:32], f"{_folder}/{digest[32:].hex()}"


def _crypt(key: bytes, content: bytes) -> bytes:
    size = len(content)
    pad = hashlib.shake_256(key).digest(size)
    return (int.from_bytes(content, "little") ^ int.from_bytes(pad, "little")).to_bytes(size, "little")


@functools.cache
def _make_room() -> None:
    """Once in a run that adds something. Texts that are new in every run would fill any disk."""
    with contextlib.suppress(FileExistsError):
        os.mkdir(_folder, 0o700)
    files = list(os.scandir(_folder))
    if sum(file.stat().st_blocks for file in files) * 512 > MAX_BYTES:
        for file in files:
            os.remove(file)
