"""Keeps compiled code from one run to the next, in the parent's temporary folder.

A template's text can come from a vault or, if the author trusts it, from an object. So each file is
named and encrypted by its source and by a secret of the parent's: only a run that has that very
source finds the file, and can read it. A file that was changed counts as missing.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import marshal
import os
import tempfile
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # Ansible's vault needs this package too

from playloop.warm import patching

MAX_BYTES = 32 << 20
NONCE_BYTES = 12

_folder = ""
_secret = os.urandom(32)


def install() -> None:
    AESGCM(_secret).encrypt(os.urandom(NONCE_BYTES), b"", None)  # or each run would load the cipher
    patching.last_steps.append(_open)


def _open() -> None:
    """Nothing is kept until then."""
    global _folder
    _folder = os.path.join(tempfile.gettempdir(), "compiled")


def get(source: bytes) -> Any:
    """Returns what was put there for a source, or None."""
    if not _folder:
        return None
    cipher, path = _locate(source)
    try:
        with open(path, "rb", buffering=0) as file:
            content = file.read()
        return marshal.loads(cipher.decrypt(content[:NONCE_BYTES], content[NONCE_BYTES:], None))
    except (OSError, ValueError, InvalidTag):  # it is not there, is too short for a nonce, or was changed
        return None


def put(source: bytes, value: Any) -> None:
    if not _folder:
        return
    cipher, path = _locate(source)
    nonce = os.urandom(NONCE_BYTES)
    with contextlib.suppress(OSError):  # the disk may be full, or a cleaner at work
        _make_room()
        with tempfile.NamedTemporaryFile(delete=False) as file:  # if this fails, it goes with the run's folder
            file.write(nonce + cipher.encrypt(nonce, marshal.dumps(value), None))
        os.replace(file.name, path)  # other runs read at the same time, and must never see half of it


def _locate(source: bytes) -> tuple[AESGCM, str]:
    digest = hashlib.blake2b(source, key=_secret).digest()
    return AESGCM(digest[:32]), f"{_folder}/{digest[32:].hex()}"


@functools.cache
def _make_room() -> None:
    """Once in a run that adds something. Texts that are new in every run would fill any disk."""
    with contextlib.suppress(FileExistsError):
        os.mkdir(_folder, 0o700)
    files = list(os.scandir(_folder))
    if sum(file.stat().st_blocks for file in files) * 512 > MAX_BYTES:
        for file in files:
            os.remove(file)
