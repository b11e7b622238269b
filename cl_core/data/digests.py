"""Knows an image again by its contents."""

import hashlib

import numpy as np

from cl_core.data.stores import EncodedStore, JoinedStore
from cl_core.data.table import ImageTable


def image_digests(table: ImageTable, rows: np.ndarray) -> np.ndarray:
    """(rows, 2) as int64: a digest of each image's pixels, and one of its file or, without a file, the first again.

    The first outlasts a change of format or metadata, and the second one of decoder.
    """
    store = table.images
    if isinstance(store, JoinedStore):
        return store.digests[rows]
    if isinstance(store, EncodedStore) and table.digests is not None and store.checksums is not None:
        return np.stack([table.digests[rows], store.checksums[rows]], axis=1).view(np.int64)
    pixels = b"".join(hashlib.sha256(store.open(row).tobytes()).digest()[:8] for row in rows.tolist())
    return np.frombuffer(pixels, "<i8").reshape(-1, 1).repeat(2, axis=1)
