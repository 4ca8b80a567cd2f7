"""Label Studio's own JSON export."""
