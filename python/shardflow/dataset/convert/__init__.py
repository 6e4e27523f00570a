"""Rewrites files of any formats as evenly sized shards of one format, for `shardflow convert`.

The inputs are indexed first, so each output is a range of rows that is known in advance. Nothing
has to be spilled, and an interrupted job resumes from the outputs' receipts.
"""

from shardflow.dataset.convert._convert import ConvertResult, convert_files
from shardflow.dataset.convert._folders import require_splits_apart
from shardflow.dataset.convert._indexing import IndexedInputs, index_inputs
from shardflow.dataset.convert._options import ConvertOptions

__all__ = [
    "ConvertOptions",
    "ConvertResult",
    "IndexedInputs",
    "convert_files",
    "index_inputs",
    "require_splits_apart",
]
