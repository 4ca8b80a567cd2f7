"""Statistics of a whole dataset, and the rules that convert and check apply to them."""
