"""Object stores. A backend speaks to one kind; retries, resuming and pinning are shared."""
