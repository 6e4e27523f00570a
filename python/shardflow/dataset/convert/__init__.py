"""Rewrites files of any formats as evenly sized shards of one format, for `shardflow convert`.

The inputs are indexed first, so each output is a range of rows that is known in advance. Nothing
has to be spilled, and an interrupted job resumes from the outputs' receipts.
"""

from shardflow.dataset.convert._convert import ConvertOptions, ConvertResult, convert_files
from shardflow.dataset.convert._indexing import IndexedInputs, index_inputs

__all__ = ["ConvertOptions", "ConvertResult", "IndexedInputs", "convert_files", "index_inputs"]
