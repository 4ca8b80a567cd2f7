import json

import labelmill
from labelmill.export.manifest import load_manifest
from labelmill.storage.local import LocalFolder
from tests.support.datasets import make_voc, numbered


def test_a_long_manifest_is_written_in_parts_and_read_whole(tmp_path):
    labelmill.convert(make_voc(tmp_path / "voc", numbered(510)), tmp_path / "out", to="kitti")
    text = (tmp_path / "out/manifest.json").read_text()
    assert text == json.dumps(json.loads(text), indent=2) + "\n"
    manifest = load_manifest(LocalFolder(str(tmp_path / "out")))
    assert len(manifest.files) > 1000 and manifest.files.to_pylist() == json.loads(text)["files"]
    assert b"".join(manifest.encode()).decode() == text
