"""A wheel of the installed package, for workers that start without it.

It is made from the installed files, so it needs neither a source tree nor a package index.
"""

import base64
import hashlib
import zipfile
from collections.abc import Collection
from importlib import metadata
from pathlib import Path

from labelmill.storage.schemes import requirements

_WHEEL = "Wheel-Version: 1.0\nGenerator: labelmill\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def build_wheel(folder: str, schemes: Collection[str]) -> str:
    """Besides our own needs, it requires the file systems of the given URL schemes."""
    version, package = metadata.version("labelmill"), Path(__file__).parents[1]
    info = f"labelmill-{version}.dist-info"
    needs = [need for need in metadata.requires("labelmill") or () if "extra ==" not in need]
    needs += sorted({need for scheme in schemes for need in requirements(scheme)})
    files = {
        f"labelmill/{path.relative_to(package).as_posix()}": path.read_bytes()
        for path in sorted(package.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    head = f"Metadata-Version: 2.1\nName: labelmill\nVersion: {version}\n"
    files[f"{info}/METADATA"] = (head + "".join(f"Requires-Dist: {n}\n" for n in needs)).encode()
    files[f"{info}/WHEEL"] = _WHEEL.encode()
    record = "".join(f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items())
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()
    path = Path(folder, f"labelmill-{version}-py3-none-any.whl")
    with zipfile.ZipFile(path, "w") as wheel:
        for name, data in files.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o100644 << 16
            wheel.writestr(member, data, zipfile.ZIP_DEFLATED)
    return str(path)


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
