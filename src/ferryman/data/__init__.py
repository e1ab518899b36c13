"""Readers: from whatever a user passes as DATA to an `ImageSet` or to `Embeddings`.

Start at `sources.open_sources`, which every verb calls. A path then takes this route:

1. `loading` opens it as a folder or archive (`containers`, `archives`).
2. A reader in `layouts` recognises it, and lists the ids, labels and columns of the `selection`.
3. `tables` reads any label file or metadata table.
4. `composites` decides which bands and range to read, from a `band_survey`.

No image is decoded in full until it is needed. `decoding` then turns it into 8-bit RGB with the
help of `rasters`, `parallel` does that on every core, and `pixels` keeps the results in memory or
in the `cache`.
"""
