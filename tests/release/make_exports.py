"""Write the archive of stored exports for one release, with that release's code.

    mkdir -p build/fbe789e && git archive fbe789e src | tar -x -C build/fbe789e
    PYTHONPATH=build/fbe789e/src python -m tests.release.make_exports fbe789e

The same goes for bebdc17. fbe789e needs the package isal. Run this only to add a case, and never
with newer code: the files stand for what users already have. An archive holds:

    sources/          the datasets
    sources-before/   bebdc17: one image fewer, for the first of two versions
                      fbe789e: one image more, which was exported and then deleted
    sources-after/    the datasets with a new image
    sources-returned/ fbe789e: with the new image and the deleted one
    exports/NAME/     what each command in cases.py wrote
    grown/NAME/       that export, continued with the new image
    expected/NAME/    the samples that it reads as; for fbe789e, also each image's split and id
                      before the deletion
"""

import argparse
import gzip
import io
import json
import os
import re
import shutil
import tarfile
import tempfile
import zipfile
from contextlib import chdir
from pathlib import Path

from PIL import Image, ImageDraw

import labelmill
from tests.release import second_sources
from tests.release.cases import ARCHIVES, CASES, FIRST, GROWN, SECOND, files_of, samples_of
from tests.release.contents import images_of, places
from tests.support.datasets import coco_document, put

SIZE = (32, 32)
CLASSES = ("car", "cyclist", "person")
COUNT = 10
BACKGROUND = 4
# The modification time is part of the fingerprint of an image in a folder.
MTIME = 1_700_000_000
# A run's id is its start time and a random part.
RUN_ID = re.compile(rb"\d{20}-[0-9a-f]{12}")
SPEC = """kitti_config {
  root_directory_path: "sources/kitti"
  image_dir_name: "image_2"
  label_dir_name: "label_2"
  image_extension: ".png"
  partition_mode: "random"
  num_partitions: 2
  val_split: 20
  num_shards: 2
}
"""


def objects_of(n):
    objects = [(CLASSES[n % 3], (1 + n, 2, 14 + n, 17)), (CLASSES[n // 2 % 3], (3, 19, 20 + n, 30))]
    return [] if n == BACKGROUND else objects


def picture(n, name):
    image = Image.new("RGB", SIZE, (20 * n, 90, 160))
    for _, box in objects_of(n):
        ImageDraw.Draw(image).rectangle(box, (240, 20 * n, 30))
    buffer = io.BytesIO()
    image.save(buffer, "PNG" if name.endswith(".png") else "JPEG", optimize=True)
    return buffer.getvalue()


def coco_files(count):
    names = [f"{n:04d}.{'png' if n % 3 else 'jpg'}" for n in range(count)]
    document = coco_document({name: objects_of(n) for n, name in enumerate(names)}, SIZE)
    crowd, overhanging, two_rings, flat = document["annotations"][1:8:2]
    runs = {"size": SIZE, "counts": [3 * 32 + 19, *[11, 21] * 16, 11, 2 + 12 * 32]}
    crowd.update(iscrowd=1, segmentation=runs, area=187)
    overhanging["bbox"][2] = 40
    two_rings["segmentation"].append([4, 25, 8, 25, 8, 29, 4, 29])
    # It is left out, which gives a finding with a count of objects.
    flat.update(bbox=[3, 19, 0, 0], segmentation=[])
    document["annotations"][0]["score"] = 0.75
    images = {f"images/{name}": picture(n, name) for n, name in enumerate(names)}
    return {**images, "annotations/instances.json": json.dumps(document)}


def voc_files(count):
    def bndbox(box):
        pairs = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
        return f"<bndbox>{''.join(f'<{tag}>{edge}</{tag}>' for tag, edge in pairs)}</bndbox>"

    files = {"ImageSets/Main/train.txt": "", "ImageSets/Main/val.txt": ""}
    for n in range(count):
        stem, body = f"{n:04d}", ""
        for name, box in objects_of(n):
            head = (box[0], box[1], box[0] + 5, box[1] + 4)
            part = f"<part><name>head</name>{bndbox(head)}</part>" if name == "person" else ""
            body += (
                f"<object><name>{name}</name><pose>{'Left' if n % 2 else 'Frontal'}</pose>"
                f"<truncated>{int(n == 1)}</truncated><difficult>{int(n == 2)}</difficult>"
                f"<occluded>{int(n == 3)}</occluded>{bndbox(box)}{part}</object>\n"
            )
        files[f"Annotations/{stem}.xml"] = (
            f"<annotation><filename>{stem}.jpg</filename>"
            f"<size><width>{SIZE[0]}</width><height>{SIZE[1]}</height></size>\n{body}</annotation>"
        )
        files[f"JPEGImages/{stem}.jpg"] = picture(n, ".jpg")
        files[f"ImageSets/Main/{'val' if n % 4 == 3 else 'train'}.txt"] += f"{stem}\n"
    return files


def kitti_files(count):
    files = {}
    for n in range(count):
        rows = [
            f"{name.title()} {n % 4 / 4} {n % 3} -1.5 {' '.join(map(str, box))} "
            f"1.5 1.6 3.9 -2.5 1.7 {10 + n} 0.25\n"
            for name, box in objects_of(n)
        ]
        if n % 5 == 1:
            rows.append("DontCare -1 -1 -10 24 1 31 9 -1 -1 -1 -1000 -1000 -1000 -10\n")
        files[f"label_2/{n:04d}.txt"] = "".join(rows)
        files[f"image_2/{n:04d}.png"] = picture(n, ".png")
    return files


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in sorted(files.items()):
            archive.writestr(zipfile.ZipInfo(path), content)
    return buffer.getvalue()


def first_sources(count):
    coco, kitti = coco_files(count), kitti_files(count)
    zips = {"coco.zip": coco, "voc.zip": voc_files(count), "kitti.zip": kitti}
    # dataset-convert takes no zip.
    return {"spec.txt": SPEC, "coco": coco, "kitti": kitti, **zips}


def sources_of(release):
    """Each state of the sources, by the name of its folder."""
    if release == FIRST:
        counts = {"sources-before": COUNT - 1, "sources": COUNT, "sources-after": COUNT + 1}
        return {name: first_sources(count) for name, count in counts.items()}
    return {
        "sources-before": second_sources.datasets(second_sources.DELETED),
        "sources": second_sources.datasets(),
        "sources-after": second_sources.datasets(second_sources.NEW),
        "sources-returned": second_sources.datasets(second_sources.NEW, second_sources.DELETED),
    }


def write_files(path, content):
    """A dict is a folder, or a zip if the path ends so."""
    if isinstance(content, dict) and not path.endswith(".zip"):
        shutil.rmtree(path, ignore_errors=True)
        for name, inner in content.items():
            write_files(f"{path}/{name}", inner)
    else:
        data = zipped(content) if isinstance(content, dict) else content
        os.utime(put(path, data), (MTIME, MTIME))


def write_exports(release):
    cases, sources = [case for case in CASES if case.release == release], sources_of(release)
    write_files("sources", sources["sources-before"])
    for case in cases:
        export = Path("exports", case.name)
        if case.versioned or release == SECOND:
            case.run(export, as_released=True)
        if release == SECOND:
            put(f"expected/{case.name}/before.json", json.dumps(places(images_of(case, export))))
    write_files("sources", sources["sources"])
    for case in cases:
        export = Path("exports", case.name)
        case.run(export, as_released=True)
        if case.is_readable:
            put(f"expected/{case.name}/samples.json", json.dumps(samples_of(case, export)))
    write_files("sources", sources["sources-after"])
    for case in cases:
        if case in GROWN:
            shutil.copytree(f"exports/{case.name}", f"grown/{case.name}", symlinks=True)
            case.run(f"grown/{case.name}", as_released=True)
    for name, files in sources.items():
        write_files(name, files)


def without_local_state(note):
    """The note on the last run has a full path, and digests of the files' change times."""
    note = note.replace(os.getcwdb(), b"/data")
    return re.sub(rb"[0-9a-f]{64}", b"0" * 64, note)


def pack(target):
    paths = {**files_of("."), **{str(link): link for link in Path().glob("*/*/latest")}}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, path in sorted(paths.items()):
            member, data = tarfile.TarInfo(name), b""
            if path.is_symlink():
                member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)
            else:
                data = RUN_ID.sub(b"%020d-%012d" % (MTIME * 10**9, 0), path.read_bytes())
            if path.name == "last-run":
                data = without_local_state(data)
            if os.getcwdb() in data:
                raise SystemExit(f"{name} names the folder it was made in; add a --mount")
            member.size, member.mtime = len(data), MTIME
            archive.addfile(member, io.BytesIO(data))
    target.write_bytes(gzip.compress(buffer.getvalue(), mtime=0))


def main():
    parser = argparse.ArgumentParser(description="Write the stored exports of a release.")
    parser.add_argument("release", choices=ARCHIVES)
    release = parser.parse_args().release
    print(f"Writing with {Path(labelmill.__file__).parent}")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_exports(release)
        pack(ARCHIVES[release])


if __name__ == "__main__":
    main()
