"""labelmill dataset-convert"""

import argparse
import json
import time
from pathlib import Path

from labelmill.commands.cli.parsing import Commands, add_options, given_options
from labelmill.model.errors import LabelmillError, UsageError
from labelmill.model.options import make_settings, options_of

# TAO's own spec and flags settle these.
_SETTLED = {"format", "images", "label_map", "voc_origin", "keep_dontcare"}
_SETTLED |= {"map", "classes", "masks", "tile", "overlap"}
_OPTIONS = ["trainer", "mount", "max_errors", "allow_loss", "verify", "workers"]
_OPTIONS += options_of("read", "prepare", without=_SETTLED)


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "dataset-convert",
        aliases=["dataset_convert"],
        help="stand in for TAO's dataset_convert",
        usage="%(prog)s -d SPEC -o PREFIX [options]\n"
        "       %(prog)s -i IMAGES -a JSON -o FOLDER [options]\n"
        "       %(prog)s -e YAML [KEY=VALUE ...] [options]",
        description="TAO's dataset_convert, with its spec files, flags and file names.",
    )
    add = parser.add_argument
    meaning = "the files' prefix with -d, and their folder with -a"
    add("-o", "--output_filename", "--output_dir", metavar="PATH", help=meaning)
    add("-r", "--results_dir", metavar="DIR", help="where to log to status.json")
    add("-v", "--verbose", action="store_true", help="accepted; the summary is always printed")
    add_options(parser, _OPTIONS)
    add("--json", action="store_true", help="print the summary as JSON")
    add = parser.add_argument_group(
        "DetectNet_v2, FasterRCNN and YOLO; with --trainer, SSD, DSSD and RetinaNet"
    ).add_argument
    add("-d", "--dataset_export_spec", metavar="SPEC", help="with a kitti_config or a coco_config")
    add("-f", "--validation_fold", type=int, metavar="N", help="the fold that modifiers spare")
    add("-c", "--class_names_file", metavar="FILE", help="one name a line, if no spec maps them")
    add = parser.add_argument_group("Mask R-CNN and EfficientDet").add_argument
    add("-i", "--image_dir", metavar="DIR", help="the images")
    add("-a", "--annotations_file", metavar="JSON", help="their COCO annotations")
    add("-t", "--tag", help="what the files' names start with (the JSON's stem)")
    add("-s", "--num_shards", type=int, default=256, metavar="N", help="the most files (256)")
    add("--include_masks", action="store_true", help="write masks, as Mask R-CNN needs")
    add("-e", "--experiment_spec_file", metavar="YAML", help="or TensorFlow 2's spec, with these")
    add = parser.add_argument_group("TAO's launcher flags, which have no effect here").add_argument
    for flags in (["--gpus"], ["--num_processes", "-np"], ["--log_file"], ["--mpirun-arg"]):
        add(*flags, metavar="X")
    add("--gpu_index", nargs="+", metavar="N")
    for flag in ("--use_amp", "--multi-node", "--launch_cuda_blocking"):
        add(flag, action="store_true")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace, extras: list[str]) -> int:
    if arguments.results_dir:
        mounts = make_settings({"mount": arguments.mount})
        arguments.results_dir = mounts.on_this_machine(arguments.results_dir)
    try:
        status = _convert(arguments, extras)
    except LabelmillError as error:
        _log_status(arguments.results_dir, "FAILURE", str(error))
        raise
    message = "There are faults in the data." if status else "Converted."
    _log_status(arguments.results_dir, "FAILURE" if status else "SUCCESS", message)
    return status


def _convert(arguments: argparse.Namespace, extras: list[str]) -> int:
    from labelmill.beam.faults import explaining_faults
    from labelmill.commands.cli.convert import convert_and_print
    from labelmill.export.tao.job import job_from_experiment, job_from_flags, job_from_spec

    options, words = given_options(arguments, extras)
    spec, output = arguments.dataset_export_spec, arguments.output_filename
    images, annotations = arguments.image_dir, arguments.annotations_file
    experiment = arguments.experiment_spec_file
    if strangers := [word for word in words if not (experiment and "=" in word)]:
        raise UsageError(f"dataset-convert does not take {strangers[0]}")
    if not (output or experiment):
        raise UsageError("name the output with -o")
    with explaining_faults():
        if experiment:
            overrides = [f"results_dir={output}"] * bool(output) + words[::-1]
            job, sources = job_from_experiment(experiment, overrides, options)
        elif spec and not (images or annotations):
            fold, names = arguments.validation_fold, arguments.class_names_file
            job, sources = job_from_spec(spec, output, fold, names, options)
        elif images and annotations and not spec:
            tag, shards, masks = arguments.tag, arguments.num_shards, arguments.include_masks
            job, sources = job_from_flags(images, annotations, output, tag, shards, masks, options)
        else:
            raise UsageError("give either -d SPEC, or both -i IMAGES and -a JSON")
    return convert_and_print(job, sources, arguments.words, as_json=arguments.json)


def _log_status(folder: str | None, status: str, message: str) -> None:
    if not folder:
        return
    entry = {"date": time.strftime("%m/%d/%Y"), "time": time.strftime("%H:%M:%S")}
    entry |= {"status": status, "verbosity": "INFO", "message": message}
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        with open(Path(folder, "status.json"), "a") as file:
            file.write(json.dumps(entry) + "\n")
    except OSError as error:
        raise UsageError(f"--results_dir: {folder}: {error.strerror}") from None
