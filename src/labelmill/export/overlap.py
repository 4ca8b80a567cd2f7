"""Sources that lie in the output, where a commit would replace or remove them."""

from collections.abc import Iterable, Sequence

from labelmill.export.destination import Destination
from labelmill.formats.sources.source import Source
from labelmill.model.errors import UsageError
from labelmill.storage.exports import replaced_among
from labelmill.storage.roots import ZIP_PREFIX, path_under, split_url


def refuse_overlap(destination: Destination, sources: Sequence[Source]) -> None:
    storage = destination.storage
    output = storage.real_path(destination.root)
    for source in sources:
        labels = f"{source.root.removeprefix(ZIP_PREFIX)}/{source.only}".rstrip("/")
        images = source.images_root.removeprefix(ZIP_PREFIX)
        for url in (labels, images) if source.images_root != source.root else (labels,):
            path = path_under(storage.real_path(url), output)
            if path == "" and url is labels:
                raise UsageError(
                    f"the output {destination.root} is the source {source.name} itself, so a later "
                    "run could not tell its own files from the labels; name another folder with -o"
                )
            if (
                path
                and storage.may_list
                and replaced_among({url: path}, storage.folder(destination.root))
            ):
                raise UsageError(
                    f"{url} belongs to the export in {destination.root}, which this run would "
                    "replace; name another folder with -o"
                )


def refuse_replaced(destination: Destination, files: Iterable[str]) -> None:
    """Refuse the image files of samples if they belong to the export that would be replaced."""
    storage = destination.storage
    output, inside = storage.real_path(destination.root), {}
    for url in files:
        folder, name = split_url(url.removeprefix(ZIP_PREFIX))
        if path := path_under(f"{storage.real_path(folder)}/{name}", output):
            inside[url] = path
    if inside and storage.may_list:
        for url in sorted(replaced_among(inside, storage.folder(destination.root))):
            raise UsageError(
                f"{url} belongs to the export in {destination.root}, which this run would "
                "replace; name another output"
            )
