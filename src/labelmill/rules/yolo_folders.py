"""What Ultralytics makes of a YOLO folder, apart from its labels."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from labelmill.formats.sources.listing import Listing
from labelmill.formats.yolo.caches import is_cache, outdated_caches
from labelmill.formats.yolo.config import config_files, listed_images, load_config
from labelmill.model import codes
from labelmill.model.errors import BadInputError
from labelmill.model.findings import Finding
from labelmill.model.read_log import ReadLog
from labelmill.rules.base import RuleContext, rule
from labelmill.storage.local import LocalFolder

# Copying a folder gives its files new times, in any order.
_SLACK_NS = 2_000_000_000


@rule(lambda c: any(each.format == "yolo" for each in c.log.detected))
def yolo_folders(context: RuleContext) -> Iterator[Finding]:
    names = {each.name for each in context.log.detected if each.format == "yolo"}
    for source in (source for source in context.sources if source.name in names):
        listing = Listing(source, context.job.storage, ReadLog(), needs_all=False)
        yield from _stale_caches(listing)
        yield from _validation_on_train(listing, context)


def _stale_caches(listing: Listing) -> Iterator[Finding]:
    if not (isinstance(listing.folder, LocalFolder) and listing.entries.where(is_cache)):
        return
    times = {entry.path: int(entry.stamp) for entry in listing.entries}
    for cache, changed in outdated_caches(times, _SLACK_NS).items():
        message = f"{changed} is newer, so Ultralytics may train on what that file held before"
        yield codes.STALE_CACHE.at(listing.source.place(cache), message)


def _validation_on_train(listing: Listing, context: RuleContext) -> Iterator[Finding]:
    for entry in config_files(listing):
        # The reader has reported a file that cannot be read.
        with suppress(BadInputError, PermissionError):
            if not ((config := load_config(listing, entry)) and config.splits):
                continue
            members = listed_images(config, listing)
            if len(members["val"]) and np.isin(members["val"], members["train"]).all():
                message = "its val names training images, so the validation score means nothing"
                hint = f"Hold out a val: {context.convert} --to yolo --val-split 20%."
                finding = codes.SPLIT_LEAK.at(listing.source.place(entry.path), message, hint)
                yield finding.graded(context.trainer.needs_val)
            return
