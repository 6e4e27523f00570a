"""The best that Python's libraries allow: a thread a core, each in code that releases the GIL.

Usage: python_peer.py FOLDER. Prints each file's name, digest and rows as JSON. Only the libraries
that the folder's format needs are imported.
"""

import hashlib
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

PIECE = 256 << 10


def pieces(path, digest):
    with open(path, "rb", buffering=0) as file:
        while piece := file.read(PIECE):
            digest.update(piece)
            yield piece


def scanner(suffix):
    if suffix == ".parquet":
        from pyarrow.parquet import read_metadata

        def rows(path, digest):
            for _ in pieces(path, digest):
                pass
            return read_metadata(path).num_rows

        return rows

    import numpy as np

    if suffix == ".gz":
        from isal import igzip_lib

        def decoder():
            return igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP)
    else:
        import zstandard

        def decoder():
            return zstandard.ZstdDecompressor().decompressobj(write_size=4 * PIECE)

    def rows(path, digest):
        unpacked = map(decoder().decompress, pieces(path, digest))
        return sum(int(np.count_nonzero(np.frombuffer(text, np.uint8) == 10)) for text in unpacked)

    return rows


def main(folder):
    names = sorted(os.listdir(folder))
    rows = scanner(os.path.splitext(names[0])[1])

    def scan(name):
        digest = hashlib.sha256()
        count = rows(os.path.join(folder, name), digest)
        return name, digest.hexdigest(), count

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        print(json.dumps(list(pool.map(scan, names))))


if __name__ == "__main__":
    main(sys.argv[1])
