"""The task of finding defects from good parts alone, and showing where they are."""
