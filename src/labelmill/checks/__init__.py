"""The steps of a check, and the rules for one record."""
