"""Label files and metadata tables, read as people and labelling tools write them.

A file is read in these steps, which `label_files` runs:

1. `formats` and `exports` turn its bytes into rows of text (a `RawTable`).
2. `headers` finds the separator, the worksheet and the header (a `Table`).
3. `id_columns` finds the column that names the images, which `id_index` looks up.
4. `label_columns` reads each row's class.

`templates` writes new label files, and `editing` changes existing ones.
"""
