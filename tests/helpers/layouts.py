"""Writes the formats that people train from, for the tests and the benchmarks.

`tests/data/folders` has what their owners' libraries wrote, which these are compared with.
"""

import base64
import hashlib
import json
import struct

import google_crc32c
import numpy as np

_MEGATRON_CODES = {"uint8": 1, "int8": 2, "int16": 3, "int32": 4, "int64": 5, "uint16": 8}


def megatron_index(lengths, dtype="uint16"):
    """Each sequence is a document of its own."""
    lengths = np.asarray(lengths, "<i8")
    offsets = (lengths.cumsum() - lengths) * np.dtype(dtype).itemsize
    count = len(lengths)
    header = struct.pack("<9sQBQQ", b"MMIDIDX", 1, _MEGATRON_CODES[dtype], count, count + 1)
    arrays = (lengths.astype("<i4"), offsets, np.arange(count + 1, dtype="<i8"))
    return header + b"".join(array.tobytes() for array in arrays)


def tfrecord(data):
    def masked_crc(part):
        crc = google_crc32c.value(part)
        return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    length = struct.pack("<Q", len(data))
    return length + masked_crc(length) + data + masked_crc(data)


def warc_record(block, url="http://example.com/"):
    """A record with the headers of Common Crawl's WET files."""
    digest = base64.b32encode(hashlib.sha1(block).digest()).decode()
    headers = {
        "WARC-Type": "conversion",
        "WARC-Target-URI": url,
        "WARC-Date": "2024-05-05T12:00:00Z",
        "WARC-Record-ID": f"<urn:uuid:{digest}0000>",
        "WARC-Refers-To": f"<urn:uuid:{digest}0001>",
        "WARC-Block-Digest": f"sha1:{digest}",
        "WARC-Identified-Content-Language": "eng",
        "Content-Type": "text/plain",
        "Content-Length": len(block),
    }
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"WARC/1.0\r\n{lines}\r\n".encode() + block + b"\r\n\r\n"


def mds_sample(*values):
    """A sample whose values, which are encoded already, all vary in size."""
    return struct.pack(f"<{len(values)}I", *map(len, values)) + b"".join(values)


def mds_shard(samples, **encodings):
    config = {
        "column_encodings": list(encodings.values()),
        "column_names": list(encodings),
        "column_sizes": [None] * len(encodings),
        "format": "mds",
        "version": 2,
    }
    text = json.dumps(config).encode()
    offsets = np.cumsum([4 * (len(samples) + 2) + len(text), *map(len, samples)])
    return b"".join([struct.pack("<I", len(samples)), offsets.astype("<u4"), text, *samples])


def safetensors(size):
    tensor = {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}
    header = json.dumps({"__metadata__": {"format": "pt"}, "weight": tensor}).encode()
    return struct.pack("<Q", len(header)) + header + b"\1" * size
