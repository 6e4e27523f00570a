"""Reads a file of tokens as rows of one length, whatever documents the tokens belong to."""

import math
from typing import Any

import numpy as np

from shardflow._rows.readers.npy import read_header
from shardflow._rows.readers.request import ReadRequest
from shardflow._seek.views import decoded_view
from shardflow._threads import unlocked_cached_property
from shardflow.stream._access import Cursor, Layout, Records, ShardAccess

# A cursor holds only the rest of a page.
_CURSOR_BYTES = 64 << 10


class TokenAccess(ShardAccess):
    """`token_type` is NumPy's name, or None if the file's own header gives it."""

    def __init__(
        self, request: ReadRequest, rows: int, seq_len: int, token_type: str | None
    ) -> None:
        super().__init__(request, rows, None)
        self.seq_len, self.offset = seq_len, 0
        if token_type:
            self.dtype = np.dtype(token_type).newbyteorder("<")
            return
        view = decoded_view(self.source)
        try:
            header = read_header(view)  # type: ignore[arg-type]
        except ValueError as error:
            raise view.failure or request.fault(f"cannot be decoded: {error}") from None
        if math.prod(header.shape) != self.source.record.token_count:
            raise request.fault("it does not have the manifest's tokens; index it again")
        if header.is_fortran and sum(length > 1 for length in header.shape) > 1:
            raise request.fault("it is in Fortran order; save it with np.ascontiguousarray")
        self.dtype, self.offset = header.dtype, view.tell()

    @property
    def row_bytes(self) -> int:
        return int(self.seq_len * self.dtype.itemsize)

    @unlocked_cached_property
    def layout(self) -> Layout:
        size, entry = self.rows * self.row_bytes, self.source.entry
        held = _CURSOR_BYTES + (entry.memory if entry else 0) + self.decoder_bytes()
        return Layout(self.starts_in_array(self.offset, size), size, held + 2 * self.row_bytes)

    def cursor(self, chunk_bytes: int, buffer_bytes: int) -> Cursor:
        return _TokenCursor(self, buffer_bytes)


class _TokenCursor(Cursor):
    def __init__(self, access: TokenAccess, buffer_bytes: int) -> None:
        self._tokens, self._row_bytes = access, access.row_bytes
        self._view = decoded_view(access.source, buffer_bytes)
        self._until = 0

    def read(self, start: int, stop: int, until: int) -> Records:
        access, view, row_bytes = self._tokens, self._view, self._row_bytes
        if until != self._until:
            view.expect(access.offset + until * row_bytes)
            self._until = until
        view.seek(access.offset + start * row_bytes)
        if len(data := view.read((stop - start) * row_bytes)) < (stop - start) * row_bytes:
            raise access.request.fault("it does not have the manifest's tokens; index it again")
        rows: Any = np.frombuffer(data, access.dtype).reshape(stop - start, access.seq_len)
        return Records(rows if rows.dtype.isnative else rows.astype(rows.dtype.newbyteorder()))
