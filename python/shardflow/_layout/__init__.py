"""Works out what the files of a dataset mean together, for `index` and for a pipeline's patterns.

A *shard* holds data. A *companion* describes the data, as a README does. A *set* is files that say
which others belong with them, as `train-00000-of-00004` does. A *partition* is a folder such as
`lang=en`, whose name gives the rows below it a column.
"""
