"""One reader per way of storing a data set.

Each reader takes a `Container` and a `Selection`, and returns an `ImageSet`, or None if the
container has a different layout. `ferryman.data.loading` tries them in turn.
"""
