"""One file a verb: the only place where the layers meet. `support` holds what verbs share."""
