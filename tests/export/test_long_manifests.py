import json

import labelmill
from labelmill.export import manifest
from labelmill.storage.local import LocalFolder
from labelmill.storage.spill import SpillList
from tests.support.datasets import make_voc, numbered


def test_a_long_manifest_is_written_and_read_in_parts(tmp_path, monkeypatch):
    labelmill.convert(make_voc(tmp_path / "voc", numbered(510)), tmp_path / "out", to="kitti")
    text, folder = (tmp_path / "out/manifest.json").read_text(), LocalFolder(str(tmp_path / "out"))
    assert text == json.dumps(json.loads(text), indent=2) + "\n"
    whole = manifest.load_manifest(folder)
    monkeypatch.setattr(manifest, "_LONG", 10_000)
    parted = manifest.load_manifest(folder)
    assert isinstance(parted.files, SpillList) and len(parted.files) > 1000
    assert list(parted.files) == whole.files and b"".join(parted.encode()).decode() == text
