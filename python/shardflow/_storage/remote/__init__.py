"""The stores behind URLs.

Each kind of store has a file with a `Backend`, which makes its requests. `RemoteStore` and
`download` add what all kinds share, and `registry` picks the backend for a URL.
"""
