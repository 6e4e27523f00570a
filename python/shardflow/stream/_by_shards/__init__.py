"""The order of `shuffle="shards"`: each rank reads its share of an exact plan from start to end.

- A round lays its rows end to end, and a row's *position* is its number in that order.
- A rank's range of positions is cut into *segments*, one for each worker.
- A segment is shuffled in fixed *windows*, so a count of rows says exactly which were yielded.

A saved state therefore holds only counts, and `schedule` works out the rows from them.
"""
