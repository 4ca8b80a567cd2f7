"""The file that tells `datasets` which version to load. Without it, all versions are joined."""

from collections.abc import Iterable

import yaml

from labelmill.formats.parquet.writer import shard_pattern, stored_split

CARD = ".huggingface.yaml"


def card_for(version: str, splits: Iterable[str]) -> bytes:
    files = [{"split": stored_split(s), "path": f"{version}/{shard_pattern(s)}"} for s in splits]
    return yaml.safe_dump({"configs": [{"config_name": "default", "data_files": files}]}).encode()
