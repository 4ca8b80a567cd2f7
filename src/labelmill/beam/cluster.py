"""Defaults that suit Flink and Dataflow. Whatever the user has given wins."""

import atexit
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Collection, Sequence

from labelmill.beam.arguments import BeamFlags
from labelmill.beam.shipping import build_wheel
from labelmill.beam.workers import available_cores
from labelmill.model.errors import UsageError

# A thread holds a shard's read-ahead, and threads share one interpreter lock.
_DATAFLOW_THREADS = 2
_FLINK_RETRIES = 2
_GCS_FOLDER = re.compile(r"gs://[a-z0-9][-_a-z0-9.]+[a-z0-9]/.+")
_OWN_IMAGE = ("sdk_container_image", "worker_harness_container_image", "environment_config")
_OWN_PACKAGING = (*_OWN_IMAGE, "setup_file")


def with_defaults(
    arguments: Sequence[str], workers: int | None, schemes: Collection[str]
) -> list[str]:
    flags = BeamFlags(arguments)
    given = {word.lstrip("-").partition("=")[0] for word in arguments if word.startswith("--")}
    defaults: dict[str, object] = {}
    extra = [] if "save_main_session" in given else ["--no_save_main_session"]
    if flags.runner == "dataflow":
        is_mocked = "localhost" in flags["dataflow_endpoint"]
        if not (is_mocked or _GCS_FOLDER.fullmatch(flags["temp_location"])):
            # Beam would look for credentials, and create a bucket.
            raise UsageError("the DataflowRunner needs --temp_location=gs://BUCKET/FOLDER")
        defaults["job_name"] = f"labelmill-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}"
        defaults["number_of_worker_harness_threads"] = _DATAFLOW_THREADS
    else:
        # Beam's default is one Python process a machine, however many slots it has.
        defaults["sdk_worker_parallelism"] = workers or available_cores()
        if flags.runner in ("flink", "portable"):
            # Flink retries only if asked. For Flink 1, Beam leaves that to the cluster's settings.
            defaults["number_of_execution_retries"] = _FLINK_RETRIES
        if flags.runner == "flink" and flags.environment == "LOOPBACK":
            defaults["parallelism"] = workers or available_cores()
            # These workers are threads unless asked otherwise, and start as `python`.
            extra.append("--experiments=use_loopback_process_worker")
            home = os.path.dirname(sys.executable)
            if shutil.which("python") != os.path.join(home, "python"):
                os.environ["PATH"] = os.pathsep.join((home, os.environ.get("PATH", "")))
    is_bare = flags.runner == "dataflow" or flags.environment == "DOCKER"
    if (
        is_bare
        and given.isdisjoint(_OWN_PACKAGING)
        and not any("labelmill-" in a and a.endswith(".whl") for a in arguments)
    ):
        folder = tempfile.mkdtemp(prefix="labelmill-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        extra.append(f"--extra_package={build_wheel(folder, schemes)}")
    extra += [f"--{name}={value}" for name, value in defaults.items() if name not in given]
    return [*arguments, *extra]
