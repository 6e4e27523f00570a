"""Object stores. A backend speaks to one kind, and all share the retries and version checks."""
