"""Threads, BLAS limits, interrupts, executors and progress. It knows no statistics."""
