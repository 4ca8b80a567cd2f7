"""What a source gives, in a form that is easy to compare."""

import json
import zipfile
from dataclasses import dataclass, field

import labelmill
from tests.support.datasets import coco_document, put, put_image, voc_xml

BOX = (2, 4, 30, 40)
CAT = [("cat", BOX)]
KITTI_ROW = "cat 0 0 0 2 4 30 40 0 0 0 0 0 0 0\n"


@dataclass
class Result:
    samples: list = field(default_factory=list)
    findings: list = field(default_factory=list)
    failed: bool = False

    @property
    def objects(self):
        return [item for sample in self.samples for item in sample.objects]

    @property
    def boxes(self):
        return [(o.name, (o.box.xmin, o.box.ymin, o.box.xmax, o.box.ymax)) for o in self.objects]

    @property
    def splits(self):
        return {sample.key: sample.split for sample in self.samples}

    @property
    def names(self):
        return {sample.key: [item.name for item in sample.objects] for sample in self.samples}

    @property
    def codes(self):
        return sorted(finding.code for finding in self.findings)

    def message(self, code):
        return next(finding.message for finding in self.findings if finding.code == code)


def read(source, **options):
    result = Result()
    try:
        for sample in labelmill.read(source, on_finding=result.findings.append, **options):
            result.samples.append(sample)
    except labelmill.DataError:
        result.failed = True
    return result


def tree(root, names, files=None):
    """Images and label files, by suffix. A label file has one cat; `files` gives other content."""
    for name in names.split():
        stem, _, suffix = name.rpartition("/")[2].rpartition(".")
        if suffix == "xml":
            put(root / name, voc_xml(f"{stem}.jpg", CAT))
        elif suffix == "txt":
            put(root / name, KITTI_ROW)
        else:
            put_image(root / name)
    for name, content in (files or {}).items():
        put(root / name, content)
    return root


def coco(*file_names):
    return json.dumps(coco_document(dict.fromkeys(file_names, CAT)))


def zipped(folder, prefix="", compression=zipfile.ZIP_DEFLATED):
    path = folder.with_name(f"{folder.name}.zip")
    with zipfile.ZipFile(path, "w", compression) as archive:
        for file in sorted(folder.rglob("*")):
            archive.write(file, prefix + file.relative_to(folder).as_posix())
    return path
