"""Tells which outputs are finished, and which existing files a write may replace.

Every output has a *receipt*, a small JSON file that records two digests of where it came from.

- Its *origin* names the input, whatever that holds now. It decides what a job may overwrite.
- Its *provenance* covers the input's version and every step since. It decides what a job may skip.
"""
