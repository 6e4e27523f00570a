"""The usual order of a stream, which is mixed, cheap to read, and the same on any number of ranks.

- `order` shuffles a dataset once for each *pass* over it: its shards, the *runs* of rows within a
  shard, and the rows within each *window* of a run. A row's *position* is its place in that order.
- `schedule` cuts the positions into *tracks*, and has the rows of a global batch come from many
  of them. A *lane* is a few neighbouring *slots* of every global batch. It has one track for each
  *phase*, and takes them in turn from step to step.
- A rank has the same slots in every step, and a loader's worker has every nth step. So a reader
  always meets the same few tracks, and `reading` reads only those.
- `shape` chooses the numbers of lanes and phases from what the files allow.

Nothing here depends on the ranks or the workers, so a saved state is little more than a step.
"""
