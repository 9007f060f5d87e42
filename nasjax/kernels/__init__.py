"""How an operation is computed. The plain JAX form is the reference for the others."""
