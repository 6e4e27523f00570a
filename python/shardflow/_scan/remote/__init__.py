"""The scan engine for what the native scan cannot reach: objects in a store, and a cluster's nodes.

`driver` decides what to read and collects the results. `downloads` does the reading, in this
process or, through `batches`, in many.
"""
