"""Options, as flags, keyword arguments and job files give them."""
