"""Finds the record that a table cannot hold, and the line of the input that it came from."""

import bisect
import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from shardflow._rows.readers.loader import Loader
from shardflow._rows.readers.request import InputFileSpec
from shardflow._rows.readers.text import find_json_line
from shardflow._rows.writers.encoding import encode_json
from shardflow.errors import ShardflowError

Record = dict[str, Any]

_SKIP_REMEDY = 'drop such records with on_error="skip" (--on-error skip)'


class Culprit(NamedTuple):
    """A value that cannot be stored."""

    column: str
    value: Any
    # The file that its record came from, if that is known.
    path: str | None

    def describe(self, cause: object, *, may_skip: bool = False) -> str:
        """Return a message with the cause, the place, and the options that get past it."""
        place = _find_place(
            self.path, self.value, lambda r: r.get(self.column) if isinstance(r, dict) else None
        )
        skip = f", or {_SKIP_REMEDY}" if may_skip else ""
        return f"{cause}: {place} has {self.value!r:.80}; {as_json_remedy(self.column)}{skip}"


def describe_bad_record(cause: object, record: Any, path: str | None) -> str:
    place = f" ({_find_place(path, record, lambda whole: whole)})" if path else ""
    return f"{cause}{place}; {_SKIP_REMEDY}"


def _find_place(path: str | None, value: Any, part_of: Callable[[Any], Any]) -> str:
    """Search the file, so that no step has to carry line numbers for the sake of an error."""
    if path is None:
        return "a record"
    with contextlib.suppress(ShardflowError, OSError):
        request, wanted = Loader().request(InputFileSpec(path)), encode_json(value)
        if line := find_json_line(request, lambda record: encode_json(part_of(record)) == wanted):
            return f"{path}, line {line}"
    return f"a record from {path}"


def as_json_remedy(column: str) -> str:
    return f"store the column as JSON text with as_json=[{column!r}] (--as-json {column})"


def find_culprit(
    records: Sequence[Record],
    paths: Sequence[str | None],
    are_faulty: Callable[[Sequence[Record]], bool],
) -> Culprit | None:
    """Find the first record that makes those up to it faulty, and the column that does so."""
    index = bisect.bisect_left(
        range(len(records)), True, key=lambda n: are_faulty(records[: n + 1])
    )
    for name, value in records[index].items() if index < len(records) else ():
        if isinstance(name, str) and are_faulty(
            [{name: r.get(name)} for r in records[: index + 1]]
        ):
            return Culprit(name, value, paths[index])
    return None
