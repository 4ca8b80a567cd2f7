"""Limits on input, set well above real use. docs/formats.md lists them."""

MB = 1 << 20

MAX_PIXELS = 160_000_000
MAX_SIDE = 65_500
MAX_IMAGE_BYTES = 512 * MB
MAX_RECORD_BYTES = 2047 * MB
MAX_LABEL_BYTES = 32 * MB
MAX_JSON_BYTES = 16 * 1024 * MB
MAX_CONFIG_BYTES = 4 * MB

# Drawing a polygon takes memory in step with its outline, however small the image is.
MAX_OUTLINE_PIXELS = 5_000_000

# A zip member is refused when it is both this large and this much larger than its packed size.
ZIP_SUSPECT_BYTES = 64 * MB
MAX_ZIP_RATIO = 200
# A compressed tar is held to that ratio as a whole, and to this size.
MAX_UNPACKED_BYTES = 2000 * 1024 * MB
MAX_TAR_MEMBERS = 20_000_000
# A long name or a pax header, which may hold extended attributes.
MAX_TAR_HEADER_BYTES = 16 * MB

# TAO and AutoML parse source_id as float32, which is exact up to here.
MAX_SOURCE_ID = 1 << 24
# Trainers allocate an output for every id up to the highest.
MAX_CLASS_ID = 65_535
# CVAT's XML and a CSV file are held in memory.
MAX_TABLE_BYTES = 2000 * MB

# A loss stops the run if it has so many cases, and they are over this share of a source.
LEAST_LOSSES, MOST_LOST = 3, 0.05
