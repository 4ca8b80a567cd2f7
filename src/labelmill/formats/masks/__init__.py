"""Images beside their masks, with no other labels."""
