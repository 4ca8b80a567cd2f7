"""These tests run in .envs/trainers, with downloads and telemetry off, on one thread."""

import os
import shutil
import sys
import tempfile
from pathlib import Path


def pytest_configure(config):
    # The trainers read these variables when they are imported.
    home = Path(tempfile.mkdtemp(prefix="trainers-"))
    config.add_cleanup(lambda: shutil.rmtree(home))
    os.environ.update(
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        YOLO_CONFIG_DIR=str(home),
        YOLO_OFFLINE="true",
        YOLO_AUTOINSTALL="false",
        HF_HOME=str(home / "huggingface"),
        HF_HUB_OFFLINE="1",
        HF_HUB_DISABLE_TELEMETRY="1",
        OMP_NUM_THREADS="1",
    )

    import matplotlib
    import ultralytics

    ultralytics.settings.update(sync=False)
    # Ultralytics downloads these fonts even when it is offline, unless they are there.
    for name in ("Arial.ttf", "Arial.Unicode.ttf"):
        font = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
        shutil.copy(font, ultralytics.utils.USER_CONFIG_DIR / name)
