"""Decides what an earlier run has already written, and what of that is now out of date."""

import warnings
from collections.abc import Iterable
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
    # The rows that the job reads of each origin; None stands for all.
    inputs: dict[str, list[tuple[int, int] | None]]

    def finished(self) -> dict[int, Receipt]:
        """Return the receipts of the shards that need no work.

        A new input moves later ones to other numbers, and their outputs are moved with them.
        """
        store = store_for(min(self.paths, default=""))
        own = store.each(receipt_of, self.paths)

        def fitting(index: int) -> Receipt | None:
            receipt = own[index]
            fits = receipt and receipt.lineage.provenance == self.lineages[index].provenance
            return receipt.checked() if receipt and fits and receipt.reads_are_unchanged() else None

        done = {n: found for n, found in enumerate(store.each(fitting, range(len(own)))) if found}
        if len(done) == len(self.paths):
            return done

        earlier = {r.lineage.provenance: r for r in [*self._others(), *filter(None, own)]}
        moves = {}
        for index, (path, lineage) in enumerate(zip(self.paths, self.lineages, strict=True)):
            found = None if index in done else earlier.get(lineage.provenance)
            fits = found and found.path != path and found.reads_are_unchanged()
            if found and fits and (sound := found.checked()):
                moves[path] = (index, sound)
        for path in store.copy_all({path: receipt.path for path, (_, receipt) in moves.items()}):
            index, receipt = moves[path]
            done[index] = receipt.moved(path, self.lineages[index], store.stamp(path))
        return done

    def clear_superseded(self, written: Iterable[Receipt]) -> None:
        """Remove an earlier run's outputs that would double rows, or else warn of them."""
        pattern = self.op.pattern
        may_remove = self.op.skip_existing and isinstance(pattern, str)
        # Names by stem let several jobs share a folder, so only what doubles our rows is amiss.
        is_positional = isinstance(pattern, str) and "stem" not in fields_of(pattern)
        has_partners = any(lineage.shared_out for lineage in self.lineages)
        # These show an input that has been renamed.
        contents = {r.written.sha256 for r in written if r.written.count and not has_partners}
        left = []
        for receipt in self._others():
            theirs, ours = receipt.lineage.rows, self.inputs.get(receipt.lineage.origin, [])
            is_doubled = receipt.written.sha256 in contents or any(
                not (theirs and rows) or max(theirs[0], rows[0]) < min(theirs[1], rows[1])
                for rows in ours
            )
            if (is_doubled or is_positional) and receipt.checked():
                if may_remove and (theirs in ours or (None in ours and not has_partners)):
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
        found = other_receipts(self.paths)
        return [each for each in found if each.lineage.pattern == self.lineages[0].pattern]
