"""Kernels for the CPU, written in C++ and called through `jax.ffi`."""
