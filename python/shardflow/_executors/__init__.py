"""Runs tasks in this thread, in worker processes or on a Ray cluster."""
