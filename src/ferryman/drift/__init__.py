"""The audit's statistics, on arrays. docs/mathematics.md defines each quantity."""
