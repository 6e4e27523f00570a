"""Tells each loader which columns and rows the steps after it will use.

No step is removed or moved, so the result cannot change. A hint only lets a reader leave out data
that a later step would have dropped.
"""

from collections.abc import Sequence
from dataclasses import replace

from shardflow._rows.expr.nodes import Expr
from shardflow._rows.readers.loader import Loader
from shardflow._rows.readers.request import Format, ReadHints
from shardflow.dataset import readers
from shardflow.dataset._plan.ops import (
    FilterOp,
    FlatMapOp,
    LoadFileOp,
    MapBatchesOp,
    Op,
    SelectOp,
    TakePerShardOp,
    WatchColumnsOp,
)

_READER_FORMATS: list[tuple[object, Format]] = [
    (readers.load_file, "auto"),
    (readers.load_jsonl, "jsonl"),
    (readers.load_parquet, "parquet"),
    (readers.load_vortex, "vortex"),
]


def optimised(steps: Sequence[Op], ends_in_arrow: bool, keeps_types: bool) -> tuple[Op, ...]:
    """Go through the steps from last to first, and give each loader the hints gathered so far.

    With `keeps_types`, the rows will end in a table, so their Arrow types matter even as dicts.
    """
    hints, result = ReadHints(needs_arrow=ends_in_arrow or keeps_types), []
    for step in map(as_loader, reversed(steps)):
        match step:
            case FilterOp(Expr() as expr):
                hints = hints.before_filter(expr)
            case SelectOp(columns):
                hints = hints.before_select(columns)
            case TakePerShardOp():  # Skipping rows before it would change which rows it takes.
                hints = replace(hints, filters=())
            case WatchColumnsOp():
                pass
            case LoadFileOp(loader, columns, _, path_column):
                if loader.whole_groups:  # Each batch is an item, so it must keep all of its rows.
                    hints = replace(hints, filters=())
                if path_column is not None:
                    hints = hints.before_adding(path_column)
                if columns is not None:
                    hints = hints.before_select(columns)
                step = replace(step, loader=replace(loader, hints=hints))
                hints = ReadHints(needs_arrow=hints.needs_arrow)
            case _:
                hints = ReadHints(needs_arrow=keeps_types or isinstance(step, MapBatchesOp))
        result.append(step)
    return tuple(reversed(result))


def as_loader(step: Op) -> Op:
    """Turn a `flat_map` of one of our readers into a loader, which keeps the data in Arrow."""
    for reader, name in _READER_FORMATS:
        if isinstance(step, FlatMapOp) and step.fn is reader:
            return LoadFileOp(Loader(format=name))
    return step
