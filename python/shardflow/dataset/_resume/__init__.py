"""Tells which outputs are finished, and which files a write may replace."""
