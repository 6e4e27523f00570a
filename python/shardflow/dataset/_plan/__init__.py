"""What a pipeline is asked to do: its source, its operations and its output paths.

This package lists and checks inputs, but runs no operation.
"""
