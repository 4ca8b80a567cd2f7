"""What a file is: an archive that opens, or one that has to be prepared, with the command."""

import re
import shlex

_TAR = r"\.(tar(\.(gz|bz2|xz))?|tgz|tbz2?|txz)"
_ARCHIVE_SUFFIX = re.compile(rf"(\.zip|{_TAR})$", re.I)
_WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--|error)", re.I)
LFS_POINTER = b"version https://git-lfs"

_RAR = "a RAR archive; unpack it with: unar {path}"
_7Z = "a 7-Zip archive; unpack it with: 7z x {path}"
_ZSTD_TAR = "a tar compressed with Zstandard; make it a plain one with: zstd -d {path} -o {tar}"
_SPLIT_ZIP = "a part of a split zip; join the parts with: zip -s 0 {zip} --out {joined}"
_BY_MAGIC = {b"Rar!\x1a\x07": _RAR, b"7z\xbc\xaf\x27\x1c": _7Z, b"\x28\xb5\x2f\xfd": _ZSTD_TAR}
# The first suffix that fits decides.
_BY_SUFFIX = {
    r"\.(mp4|m4v|mov|avi|mkv|webm|wmv|flv|mpe?g|mts)": (
        "a video; extract its frames with: "
        "mkdir {stem} && ffmpeg -i {path} -q:v 2 -start_number 0 {frames}"
    ),
    r"\.rar": _RAR,
    r"\.7z": _7Z,
    r"\.z\d\d": _SPLIT_ZIP,
    rf"(?P<suffix>\.zip|\.7z|{_TAR})[._-](part[._-]?)?(?P<number>\d\d+|a[a-z])": (
        "a part of a split archive; join the parts with: cat {parts} > {joined}"
    ),
    r"\.(tar\.zst|tzst)": _ZSTD_TAR,
    r"\.gz": "a compressed file; unpack it with: gunzip -k {path}",
    r"\.bz2": "a compressed file; unpack it with: bunzip2 -k {path}",
    r"\.xz": "a compressed file; unpack it with: unxz -k {path}",
    r"\.zst": "a compressed file; unpack it with: zstd -d {path}",
}
_PATTERNS = [(re.compile(f"{suffix}$", re.I), text) for suffix, text in _BY_SUFFIX.items()]


def has_zip_suffix(path: str) -> bool:
    return path.lower().endswith(".zip")


def has_archive_suffix(path: str) -> bool:
    return _ARCHIVE_SUFFIX.search(path) is not None


def without_archive_suffix(path: str) -> str:
    return _ARCHIVE_SUFFIX.sub("", path)


def describe_suffix(path: str) -> str | None:
    """Say what a file that is not read is, by its name: "is a video; extract..."."""
    for pattern, text in () if has_archive_suffix(path) else _PATTERNS:
        if found := pattern.search(path):
            return _fill(text, path, path[: found.start()], **found.groupdict())
    return None


def describe_content(head: bytes, path: str) -> str | None:
    """Say what a file is that has an archive's name and other first bytes."""
    if not head:
        return "is empty; download or copy it again"
    if _WEB_PAGE.match(head):
        return (
            "is a web page, not an archive; the download needed a login or failed, so open the "
            "link in a browser and download it again"
        )
    if head.startswith(LFS_POINTER):
        return "is a Git LFS pointer, not an archive; fetch the file with: git lfs pull"
    text = next((text for magic, text in _BY_MAGIC.items() if head.startswith(magic)), None)
    return text and _fill(text, path, f"{without_archive_suffix(path)}-plain")


def describe_split_zip(path: str) -> str:
    return _fill(_SPLIT_ZIP, path, without_archive_suffix(path))


def unpack_command(path: str) -> str:
    archive, folder = _quote(path), _quote(without_archive_suffix(path))
    if has_zip_suffix(path):
        return f"unzip {archive} -d {folder}"
    return f"mkdir {folder} && tar -xf {archive} -C {folder}"


def _fill(text: str, path: str, stem: str, suffix: str = ".zip", number: str = "") -> str:
    names = {
        "path": path,
        "stem": stem,
        # ffmpeg takes every % in the name for a pattern.
        "frames": f"{stem.replace('%', '%%')}/frame_%06d.jpg",
        "tar": f"{stem}.tar",
        "zip": f"{stem}.zip",
        "joined": f"{stem}-joined{suffix}",
    }
    parts = _quote(path.removesuffix(number)) + "?" * len(number)
    return "is " + text.format(parts=parts, **{key: _quote(name) for key, name in names.items()})


def _quote(path: str) -> str:
    """Quote for a shell, and keep a leading dash from being taken for an option."""
    return shlex.quote(f"./{path}" if path.startswith("-") else path)
