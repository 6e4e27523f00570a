"""Runs tasks on a Ray cluster.

A task passes through these files in order: `executor` takes it from the queue, `connection` hands
it to the process that is attached to Ray, `driver` submits it there, and `node` runs it.
"""
