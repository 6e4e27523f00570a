"""Filter expressions: their nodes, their evaluation on Arrow batches, and row-group pruning."""
