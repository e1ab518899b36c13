"""Encoders and models in other libraries' formats. Each file is read back before it is kept."""
