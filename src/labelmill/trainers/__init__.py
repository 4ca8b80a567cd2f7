"""One module a trainer, and the record layouts that they share."""
