"""The shift term between the pool and a soft query, for descent."""
