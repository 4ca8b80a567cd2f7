from labelmill.model.mask_png import encode_masks_of


def encode_masks(masks):
    """The PNGs of one image."""
    return encode_masks_of([masks])[0]
