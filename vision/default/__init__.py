"""The bundled method: a detector, Bagging IPD as the search stage, and small networks."""
