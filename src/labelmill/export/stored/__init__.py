"""Reading any one image of an export, or of anybody's records, by its position."""
