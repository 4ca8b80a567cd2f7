"""The search for copies. Images are keyed so that those which may be copies meet in one bucket."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter

from msgspec import msgpack

from labelmill.model.likeness import BANDS, band_of, near_pairs
from labelmill.rules.check_job import CheckJob
from labelmill.rules.statistics import Copies, ImageDigest
from labelmill.samples.twins import augmented_from, leaks

IMAGES_PER_BUCKET = 25_000
# Keys below these stand for a band of the perceptual hash.
_BY_DIGEST, _BY_ORIGINAL = BANDS, BANDS + 1

Key = tuple[int, int, int]
"""What the images were keyed by, their bucket, and the number of buckets."""
Keyed = list[tuple[Key, bytes]]
"""Each key with some of its images, encoded."""


def by_digest(images: Iterable[ImageDigest], buckets: int) -> Keyed:
    return _keyed(((_BY_DIGEST, int.from_bytes(i.digest[:4]), i) for i in images), buckets)


def find_identical(key: Key, parts: Iterable[bytes], job: CheckJob) -> tuple[Keyed, str]:
    """Returns one image of each content, keyed for `find_alike`, and the scratch name of Copies."""
    found, distinct, digest = Copies(), [], attrgetter("digest")
    for _, group in groupby(sorted(_decoded(parts), key=digest), digest):
        original, *others = sorted(group, key=attrgetter("order"))
        distinct.append(original)
        first_in = {original.split: original}
        for image in others:
            found.identical.append((image, first_in.get(image.split, original)))
            first_in.setdefault(image.split, image)
    return _keyed(_signs(distinct), key[2]), job.scratch.put(found)


def find_alike(key: Key, parts: Iterable[bytes], job: CheckJob) -> str:
    """Returns the scratch name of Copies."""
    found, images = Copies(), sorted(_decoded(parts), key=attrgetter("order"))
    if key[0] == _BY_ORIGINAL:
        found.leaks += leaks((augmented_from(i.key), i.split, i.key, i.where) for i in images)
    else:
        pairs = near_pairs([int.from_bytes(image.likeness) for image in images], [key[0]])
        found.alike += [(images[copy], images[original]) for copy, original in pairs]
    return job.scratch.put(found)


def _signs(images: Iterable[ImageDigest]) -> Iterator[tuple[int, int, ImageDigest]]:
    for image in images:
        if original := augmented_from(image.key):
            yield _BY_ORIGINAL, zlib.crc32(original.encode()), image
        if likeness := int.from_bytes(image.likeness):
            yield from ((band, band_of(likeness, band), image) for band in range(BANDS))


def _keyed(signs: Iterable[tuple[int, int, ImageDigest]], buckets: int) -> Keyed:
    grouped = defaultdict(list)
    for kind, value, image in signs:
        grouped[kind, value % buckets, buckets].append(image)
    return [(key, msgpack.encode(images)) for key, images in grouped.items()]


def _decoded(parts: Iterable[bytes]) -> Iterator[ImageDigest]:
    return (image for part in parts for image in msgpack.decode(part, type=list[ImageDigest]))
