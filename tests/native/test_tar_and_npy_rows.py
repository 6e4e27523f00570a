"""WebDataset tar and `.npy`, against tarfile and NumPy."""

import gzip
import io
import itertools
import re
import struct
import tarfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as np_st
from support import MIB, stream, verdict

pieces = st.lists(st.integers(1, 2000), min_size=1, max_size=4)


def archive(members, layout=tarfile.PAX_FORMAT):
    """Each member is a name and a size, or a type in place of the size."""
    sink = io.BytesIO()
    with tarfile.open(fileobj=sink, mode="w", format=layout) as tar:
        for name, size in members:
            info = tarfile.TarInfo(name)
            if isinstance(size, int):
                info.size = size
            else:
                info.type, info.linkname = size, "elsewhere"
            tar.addfile(info, io.BytesIO(b"x" * info.size))
    return sink.getvalue()


def samples(data):
    """The number of samples, or None if a key comes back with a file that it did not have."""
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        names = [member.name for member in tar if member.isfile()]
    files = filter(None, (re.fullmatch(r"((?:.*/)?[^./]+)\.[^/]*", name) for name in names))
    first_files, count = {}, 0
    for key, group in itertools.groupby(files, lambda file: file[1]):
        paths, count = {file[0] for file in group}, count + 1
        if not paths <= first_files.setdefault(key, paths):
            return None
    return count


names = st.builds(
    "{}{}{}".format,
    st.sampled_from(["", "./", "v1.2/", "é/", "deep/" * 25]),
    st.sampled_from(["a", "b", "n" * 90, "._a"]),
    st.sampled_from([".jpg", ".seg.png", ".json", ""]),
)
sizes = st.sampled_from([0, 1, 511, 512, 513, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE])


@given(
    members=st.lists(st.tuples(names, sizes), max_size=12),
    layout=st.sampled_from([tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
    pieces=pieces,
)
def test_samples(members, layout, pieces):
    data = archive(members, layout)
    expected = (samples(data), "corrupt" if samples(data) is None else None)
    assert verdict(stream("a.tar", data, pieces)) == expected


SMALL = archive([("a.jpg", 700), ("a.txt", 3), ("n" * 120 + ".jpg", 512)])
END_MARK = len(SMALL.rstrip(b"\0")) + 512


def test_a_cut_anywhere_before_the_end_mark_is_found():
    for length in range(END_MARK):
        rows, problem = verdict(stream("a.tar", SMALL[:length]))
        assert (rows, problem) == (None, "truncated"), length
    assert verdict(stream("a.tar", SMALL[:END_MARK])) == (2, None)


def test_damaged_and_joined_archives():
    assert verdict(stream("a.tar", SMALL[:1540] + b"?" + SMALL[1541:])) == (None, "corrupt")
    assert "tar -A" in stream("a.tar", SMALL * 2).problem["detail"]


def test_members_that_belong_to_no_sample_are_noted():
    data = archive([("1.jpg", 1), ("2.jpg", tarfile.LNKTYPE), ("README", 1)])
    assert "no sample (2 of them)" in stream("a.tar", data).note


def test_tar_suffixes_and_signature():
    assert verdict(stream("a.tgz", gzip.compress(SMALL))) == (2, None)
    assert verdict(stream("shard-0", SMALL)) == (2, None)
    assert verdict(stream("a.jsonl", SMALL)) == (2, "wrong-extension")


def test_an_extended_header_has_a_limit():
    info = tarfile.TarInfo("pax")
    info.type, info.size = tarfile.XHDTYPE, 17 * MIB
    assert "limit of 16 MiB" in stream("a.tar", info.tobuf()).problem["detail"]


def npy(array, version=None):
    sink = io.BytesIO()
    np.lib.format.write_array(sink, array, version)
    return sink.getvalue()


@pytest.mark.filterwarnings("ignore:Stored array in format")
@given(
    dtype=np_st.nested_dtypes(max_leaves=4, max_itemsize=400),
    shape=np_st.array_shapes(min_dims=0, min_side=0),
    order=st.sampled_from("CF"),
    version=st.sampled_from([None, (3, 0)]),
    pieces=pieces,
)
def test_arrays(dtype, shape, order, version, pieces):
    array = np.zeros(shape, dtype, order)
    data = npy(array, version)
    result = stream("a.npy", data, pieces)
    assert (verdict(result), result.note) == ((len(array) if array.ndim else None, None), None)
    assert verdict(stream("a.npy", data[:-1], pieces)) == (None, "truncated")


def test_odd_arrays():
    assert verdict(stream("a.npy", npy(np.array([{}, [], 1], dtype=object)))) == (3, None)
    assert verdict(stream("a.npy", npy(np.zeros(4), (2, 0)))) == (4, None)
    assert "first array" in stream("a.npy", npy(np.zeros(4)) * 2).note
    assert verdict(stream("a.npy", np.arange(900).tobytes())) == (None, None)
    assert verdict(stream("a.npy", bytes(900))) == (None, "truncated")
    assert verdict(stream("a.npy", npy(np.zeros(4)).replace(b"shape", b"shade"))) == (
        None,
        "corrupt",
    )


def test_the_npy_header_has_a_limit():
    data = b"\x93NUMPY\x02\x00" + struct.pack("<I", 5 * MIB)
    assert "limit of 4 MiB" in stream("a.npy", data).problem["detail"]
