"""The data that several benchmarks share, embedded once and cached."""
