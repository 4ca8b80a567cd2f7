"""The one way from a parsed sample to a sound one, for convert, check, read and anchors."""
