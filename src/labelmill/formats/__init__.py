"""Annotation formats. A new one is a module here and an entry in `reading.READERS`."""
