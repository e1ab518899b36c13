"""Images as people have them: containers hold files, and layouts give the files their meaning."""
