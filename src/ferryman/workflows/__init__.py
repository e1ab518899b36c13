"""One short file a verb. It declares the verb's options and result, and wires the layers below.

The command line imports all of them, so each imports what is slow only when it is called.
"""
