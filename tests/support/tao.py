"""Reading a spec and its records the way TAO does."""

import glob
from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from PIL import Image

from tests.support.outputs import read_records

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {str: _Field.TYPE_STRING, int: _Field.TYPE_UINT32, bool: _Field.TYPE_BOOL}

# The fields of each trainer's own schema that labelmill may use. A list stands for a repeated one.
_MAPPING = [{"key": str, "value": str}]
_RECORDS = {"tfrecords_path": str, "image_directory_path": str}
_RECORDS_OR_FOLDERS = [{**_RECORDS, "label_directory_path": str}]
_DETECTNET = {
    "data_sources": [_RECORDS],
    "image_extension": str,
    "target_class_mapping": _MAPPING,
    "validation_fold": int,
    "validation_data_source": _RECORDS,
}
_SSD = {
    "data_sources": _RECORDS_OR_FOLDERS,
    "target_class_mapping": _MAPPING,
    "validation_data_sources": _RECORDS_OR_FOLDERS,
    "include_difficult_in_training": bool,
}
_PATTERNS = {
    "training_file_pattern": str,
    "validation_file_pattern": str,
    "image_size": str,
    "num_classes": int,
    "skip_crowd_during_training": bool,
}
_MASK_RCNN = {**_PATTERNS, "val_json_file": str, "eval_samples": int, "max_num_instances": int}
_EFFICIENTDET = {**_PATTERNS, "validation_json_file": str, "max_instances_per_image": int}
_SCHEMAS = {
    "tao-detectnet": {"dataset_config": _DETECTNET},
    "tao-faster-rcnn": {"dataset_config": _DETECTNET},
    "tao-yolo": {"dataset_config": {**_SSD, "image_extension": str, "validation_fold": int}},
    "tao-ssd": {"dataset_config": _SSD},
    "tao-dssd": {"dataset_config": _SSD},
    "tao-retinanet": {"dataset_config": _SSD},
    "tao-mask-rcnn": {"data_config": _MASK_RCNN},
    "tao-efficientdet": {"dataset_config": _EFFICIENTDET},
}


def parse_text(text, schema):
    """Parse with protobuf itself, which refuses unknown fields and wrong types."""

    def describe(message, fields):
        for number, (name, given) in enumerate(fields.items(), 1):
            is_repeated = isinstance(given, list)
            kind = given[0] if is_repeated else given
            label = _Field.LABEL_REPEATED if is_repeated else _Field.LABEL_OPTIONAL
            field = message.field.add(name=name, number=number, label=label)
            if isinstance(kind, dict):
                field.type, field.type_name = _Field.TYPE_MESSAGE, f"Type{number}"
                describe(message.nested_type.add(name=field.type_name), kind)
            else:
                field.type = _SCALARS[kind]

    file, pool = descriptor_pb2.FileDescriptorProto(name="spec"), descriptor_pool.DescriptorPool()
    describe(file.message_type.add(name="Spec"), schema)
    pool.Add(file)
    spec = message_factory.GetMessageClass(pool.FindMessageTypeByName("Spec"))
    return text_format.Parse(text, spec())


def parse_spec(text, trainer="tao-detectnet"):
    """The spec's dataset_config, or Mask R-CNN's data_config."""
    [block] = _SCHEMAS[trainer]
    return getattr(parse_text(text, _SCHEMAS[trainer]), block)


def class_mapping(config):
    return {entry.key: entry.value for entry in config.target_class_mapping}


def on_host(path, mounts=None):
    """`mounts` maps the container's folders to this machine's. Nothing else is visible there."""
    if mounts is None:
        return path
    inside = max((folder for folder in mounts if f"{path}/".startswith(f"{folder}/")), key=len)
    return str(mounts[inside]) + path.removeprefix(inside)


def records_of(path):
    return read_records(Path(path).parent, glob.escape(Path(path).name))


def image_path(directory, frame_id, extension):
    """TAO joins these as plain text."""
    return f"{directory}{'' if directory.endswith('/') else '/'}{frame_id}.{extension}"


def load_layout_a(config, mounts=None):
    """The records that TAO would train and validate on, as {"train": [...], "val": [...]}.

    Each one's image is opened, must have the stated size, and is added under "path".
    """
    loaded = {"train": [], "val": []}
    sources = [("train", source) for source in config.data_sources]
    if "validation_data_sources" in config.DESCRIPTOR.fields_by_name:
        sources += [("val", source) for source in config.validation_data_sources]
    elif config.HasField("validation_data_source"):
        sources.append(("val", config.validation_data_source))
    by_fold = all(split == "train" for split, _ in sources)
    for split, source in sources:
        files = sorted(glob.glob(on_host(source.tfrecords_path, mounts)))
        assert files, f"nothing matches {source.tfrecords_path}"
        for file in files:
            is_held_out = by_fold and f"fold-{config.validation_fold:03d}-of-" in file
            records = records_of(file)
            assert records, f"{file} is empty, which crashes TAO"
            for record in records:
                frame_id = record["frame/id"][0].decode()
                path = image_path(source.image_directory_path, frame_id, config.image_extension)
                record["path"] = Path(on_host(path, mounts))
                with Image.open(record["path"], formats=("JPEG", "PNG")) as image:
                    image.load()
                    assert [*image.size] == record["frame/width"] + record["frame/height"]
            loaded["val" if is_held_out else split] += records
    return loaded


def boxes(record):
    corners = (record[f"target/coordinates_{name}"] for name in ("x1", "y1", "x2", "y2"))
    return list(zip(*corners, strict=True))


def objects(record):
    """A frame/* record's (name, box) pairs."""
    names = (name.decode() for name in record["target/object_class"])
    return list(zip(names, boxes(record), strict=True))
