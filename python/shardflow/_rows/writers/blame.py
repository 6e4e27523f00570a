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


class Culprit(NamedTuple):
    """A value that cannot be stored."""

    column: str
    value: Any
    # The file that its record came from, if that is known.
    path: str | None

    def describe(self, cause: object, *, may_skip: bool = False) -> str:
        """Return a message with the cause, the place, and the options that get past it."""
        line = self._find_line()
        place = f"{self.path}, line {line}" if line else f"a record from {self.path}"
        where = f"{place if self.path else 'a record'} has {self.value!r:.80}"
        skip = ', or drop such records with on_error="skip" (--on-error skip)' if may_skip else ""
        return f"{cause}: {where}; {as_json_remedy(self.column)}{skip}"

    def _find_line(self) -> int | None:
        """Search the file, so that no step has to carry line numbers for the sake of an error."""
        if self.path is not None:
            with contextlib.suppress(ShardflowError, OSError):
                wanted = encode_json(self.value)

                def has_value(record: Any) -> bool:
                    return (
                        isinstance(record, dict) and encode_json(record.get(self.column)) == wanted
                    )

                return find_json_line(Loader().request(InputFileSpec(self.path)), has_value)
        return None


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
