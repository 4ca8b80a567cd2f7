"""Record layouts, and what each trainer needs."""
