"""Rules and statistics that judge a dataset as it stands."""
