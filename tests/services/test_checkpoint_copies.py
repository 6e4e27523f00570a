"""Checkpoints that are renamed and copied in a real object store."""

import pytest
from planning import id_of

from shardflow import Checkpoint
from shardflow._storage.registry import remote_store
from shardflow.errors import FormatError


def test_renamed_and_copied_checkpoints_keep_their_own_marks(s3):
    done, renamed, copied = (f"{s3.url}/{name}.json" for name in ("done", "epoch0", "copy"))
    store, (a, b, c) = remote_store(done), map(id_of, "abc")

    def copy(old, new):
        with store.open(old) as source, store.create(new) as target:
            target.write(source.read())

    Checkpoint.open(done).mark_processed(a)
    copy(done, renamed)
    with pytest.raises(FormatError, match="not beside it"):
        Checkpoint.load(renamed)
    store.remove(done)
    Checkpoint.open(done).mark_processed(b)
    Checkpoint.load(done).save(done)
    copy(done, copied)
    Checkpoint.open(copied).mark_processed(c)
    found = [Checkpoint.load(url).processed for url in (renamed, done, copied)]
    assert found == [{a}, {b}, {b, c}]
