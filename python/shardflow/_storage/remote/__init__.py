"""The stores behind URLs.

Each kind of store has a file with a `Backend`, which lists, writes and finds credentials. The
extension downloads, by the `Route` that a backend gives it. `RemoteStore` and `download` add what
all kinds share, and `registry` picks the backend for a URL.
"""
