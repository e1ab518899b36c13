"""The quantities and bounds of the shift paper and of the paper on distribution matching (DM).

docs/mathematics.md defines each of them, and says where a printed statement needed correcting.
"""
