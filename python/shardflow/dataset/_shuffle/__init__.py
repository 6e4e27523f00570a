"""The operations that bring together items of different shards: shuffles and joins.

A shuffle has two halves. The first ends a task by writing its items to a spill file, and the second
begins a later task by reading its share of those files. The driver sees only the files' names.
"""
