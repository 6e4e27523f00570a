"""Decides what an earlier run has already written, and what of that is now out of date."""

import warnings
from dataclasses import dataclass

from shardflow._text import counted
from shardflow.dataset._names import fields_of
from shardflow.dataset._ops import WriteOp
from shardflow.dataset._receipts import Lineage, Receipt, other_receipts, receipt_of
from shardflow.errors import ShardflowWarning
from shardflow.storage._stores import store_for


@dataclass
class Resumption:
    op: WriteOp
    paths: list[str]
    lineages: list[Lineage]

    def finished(self) -> dict[int, Receipt]:
        """Return the receipts of the shards that need no work.

        A new input moves later ones to other numbers, and their outputs are moved with them.
        """
        own = list(map(receipt_of, self.paths))
        done = {}
        for index, (receipt, lineage) in enumerate(zip(own, self.lineages, strict=True)):
            fits = receipt and receipt.lineage.provenance == lineage.provenance
            if receipt and fits and (sound := receipt.checked()):
                done[index] = sound
        if len(done) == len(self.paths):
            return done

        earlier = {r.lineage.provenance: r for r in [*self._others(), *filter(None, own)]}
        moves = {}
        for index, (path, lineage) in enumerate(zip(self.paths, self.lineages, strict=True)):
            found = None if index in done else earlier.get(lineage.provenance)
            if found and found.path != path and (sound := found.checked()):
                moves[path] = (index, sound)
        store = store_for(self.paths[0])
        for path in store.copy_all({path: receipt.path for path, (_, receipt) in moves.items()}):
            index, receipt = moves[path]
            done[index] = receipt.moved(path, self.lineages[index], store.stamp(path))
        return done

    def clear_superseded(self) -> None:
        """Remove an earlier run's outputs that would double rows, or else warn of them."""
        origins = {lineage.origin for lineage in self.lineages}
        may_remove = self.op.skip_existing and isinstance(self.op.pattern, str)
        is_positional = isinstance(self.op.pattern, str) and "stem" not in fields_of(
            self.op.pattern
        )
        left = []
        for receipt in self._others():
            is_doubled = receipt.lineage.origin in origins
            if (is_doubled or is_positional) and receipt.checked():
                if is_doubled and may_remove:
                    receipt.discard()
                else:
                    left.append(receipt.path)
        if left:
            message = (
                f"{counted(len(left), 'output')} of an earlier run, such as {min(left)}, "
                "fit the pattern but are not part of this result; remove them"
            )
            warnings.warn(message, ShardflowWarning, stacklevel=2)

    def _others(self) -> list[Receipt]:
        """Return the receipts of this pattern's outputs under names that this run does not use."""
        pattern = self.op.pattern
        if not self.paths or (isinstance(pattern, str) and fields_of(pattern) == {"stem"}):
            return []
        ours = self.lineages[0].pattern
        return [each for each in other_receipts(self.paths) if each.lineage.pattern == ours]
