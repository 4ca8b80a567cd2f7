"""Every use of Beam's private interfaces. They are why pyproject.toml caps its version."""
