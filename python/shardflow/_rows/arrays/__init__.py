"""Builds, widens and casts Arrow arrays without losing a value, or says which column would."""
