"""Reads the MDS shards of MosaicML Streaming. Images stay encoded, and so do pickles."""

import itertools
import json
import struct
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

import numpy as np

from shardflow._rows.chunks import Rows
from shardflow._rows.readers.shard import OpenShard

Decoder = Callable[[bytes], Any]

# The code that an array begins with if its column does not give the type.
_TYPE_BY_CODE = {
    **{bits: f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{bits + 1: f"int{bits}" for bits in (8, 16, 32, 64)},
    **{bits + 2: f"float{bits}" for bits in (16, 32, 64)},
}
_DECODERS: dict[str, Decoder] = {
    "str": bytes.decode,
    "int": lambda data: int.from_bytes(data, "little", signed=True),
    "json": json.loads,
    "str_int": int,
    "str_float": float,
    "str_decimal": lambda data: Decimal(data.decode()),
    **dict.fromkeys(("list[jpeg]", "list[png]", "list[pil]"), lambda data: _split_list(data[4:])),
    **dict.fromkeys(("jpeg_array", "jpegarray"), lambda data: _split_list(data)),
}


def read_mds(shard: OpenShard) -> Iterator[Rows]:
    count = int.from_bytes(shard.read_exactly(4), "little")
    offsets = np.frombuffer(shard.read_exactly(4 * (count + 1)), "<u4")
    errors = (ValueError, LookupError, TypeError, ArithmeticError, RecursionError, struct.error)
    with shard.translating_errors(*errors):
        config = json.loads(shard.read_exactly(int(offsets[0]) - 4 * (count + 2)))
        names, fixed_sizes = config["column_names"], config["column_sizes"]
        decoders = list(map(_decoder, config["column_encodings"]))
        head = struct.Struct(f"<{sum(not size for size in fixed_sizes)}I")

        def to_row(sample: bytes) -> dict[str, Any]:
            varying, start, row = iter(head.unpack_from(sample)), head.size, {}
            for name, decode, size in zip(names, decoders, fixed_sizes, strict=True):
                stop = start + (size or next(varying))
                row[name], start = decode(sample[start:stop]), stop
            return row

        wanted = shard.request.overlap(0, count)
        shard.position = min(count, wanted.start)
        shard.skip(int(offsets[shard.position]) - int(offsets[0]))
        shard.expect(int(offsets[wanted.stop]) - int(offsets[shard.position]))
        sizes = map(int, np.diff(offsets[shard.position :]))
        samples = ((shard.read_exactly(size), size) for size in sizes)
        yield from shard.parse_wanted(samples, to_row)


def _decoder(encoding: str) -> Decoder:
    """Any other encoding keeps its bytes. So does `pkl`, since a pickle can run code."""
    name, *arguments = encoding.split(":")
    if name == "ndarray":
        dtype, shape = [*arguments, "", ""][:2]
        if dtype and dtype not in _TYPE_BY_CODE.values():
            raise ValueError(f"{encoding!r} is not an encoding of MDS")
        axes = tuple(map(int, shape.split(","))) if shape else None
        return lambda data: _decode_array(data, dtype, axes)
    if name in _TYPE_BY_CODE.values():
        return lambda data: np.frombuffer(data, name).item()
    return _DECODERS.get(name, bytes)


def _decode_array(data: bytes, dtype: str, shape: tuple[int, ...] | None) -> Any:
    """The type, and then the shape, come before the values if the column does not give them."""
    start = 0
    if not dtype:
        dtype, start = _TYPE_BY_CODE[data[0]], 1
    if shape is None:
        axes, width = data[start] >> 2, 1 << (data[start] & 3)
        shape = tuple(np.frombuffer(data, f"<u{width}", axes, start + 1).tolist())
        start += 1 + axes * width
    return np.frombuffer(data, dtype, offset=start).reshape(shape).copy()


def _split_list(data: bytes) -> list[bytes]:
    """The number of items comes first, and then the size of each."""
    (count,) = struct.unpack_from("<I", data)
    sizes = np.frombuffer(data, "<u4", count, 4).tolist()
    edges = itertools.accumulate(sizes, initial=4 + 4 * count)
    return [data[start:stop] for start, stop in itertools.pairwise(edges)]
