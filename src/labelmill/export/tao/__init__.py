"""The stand-in for TAO's dataset_convert: its spec files, folds and file names."""
