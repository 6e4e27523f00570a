"""A module for each command. Its function `command` parses, calls the library and prints.

That function's docstring is the command's `--help`. Imports inside functions keep start-up short.
"""
