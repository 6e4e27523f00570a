"""Expressions, and their evaluation on rows and on Arrow batches."""
