"""The Python values that rows hold, and their conversion from NumPy, Arrow and pandas."""
