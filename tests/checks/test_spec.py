import pytest
from hypothesis import given
from hypothesis import strategies as st

from labelmill.model.errors import BadInputError
from labelmill.model.text import decode_text
from labelmill.trainers.base import parse_spec


def parse(text):
    return parse_spec(text, "spec", None)


@pytest.mark.parametrize(
    ("text", "trainer"),
    [
        ('clearml_config { task: "run" }\ncost_function_config {}', "tao-detectnet"),
        ("model { ssd { num_classes: 3 } }", "tf-od"),
        ("task:\n  model: {num_classes: 3}", "model-garden"),
        ('training_file_pattern: "a*"\nval_json_file: "v.json"', "tao-mask-rcnn"),
        ('dataset_config { training_file_pattern: "a*" }', "tao-efficientdet"),
        ("dataset:\n  train_tfrecords: [a*]\n  val_json_file: v.json", "tao-efficientdet"),
        ('big_anchor_shape: "[(1, 2)]"', "tao-yolo"),
        ("model_config { input_image_config {", "tao-faster-rcnn"),
        ('data_sources { tfrecords_path: "a*" }', "tao-ssd"),
        ('data_sources { tfrecords_path: "a*" image_directory_path: "/i" }', None),
        ("```yaml\ntask:\n  model: {num_classes: 3}\n```", "model-garden"),
        ("num_classes: 3", None),
    ],
)
def test_the_trainer_is_told_from_a_part(text, trainer):
    assert parse(text).trainer == trainer


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_as_windows_saves_it(encoding):
    text = 'data_config { # \u201csize\u201d\r\n image_size: "(832, 1344)"\r\n num_classes: 3\r\n}'
    spec = parse_spec(decode_text(text.encode(encoding), "spec", []), "spec", None)
    assert (spec.size, spec.num_classes) == ((1344, 832), 3)


def test_values_filled_in_at_launch_are_unknown():
    spec = parse("dataset:\n  num_classes: ???\n  max_instances_per_image: ${limit}")
    assert (spec.num_classes, spec.object_limit) == (None, None)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("a {\n b: \n}", "line 3"),
        ("a:\n  - b\n c: [", "not valid YAML, line 3"),
        ("a { b: \u201cjpg\u201d }", "curly quotes"),
        ("a {" * 100, "64 levels"),
        ("a: &x [*x]", "64 levels"),
        ("max_instances_per_image: many", "max_instances_per_image is 'many'"),
        ("\n", "it is empty"),
        ("kitti_config {}", "give the training spec"),
    ],
)
def test_what_cannot_be_read_is_explained(text, complaint):
    with pytest.raises(BadInputError, match=complaint):
        parse(text)


WORDS = ["num_classes", "image_size", "task", "data_sources", "1e999", "7", *"{}[]:\"'#-,&*\n "]


@given(st.lists(st.sampled_from(WORDS), max_size=20))
def test_any_text_is_read_or_refused(words):
    try:
        spec = parse("".join(words))
    except BadInputError as error:
        assert str(error)
    else:
        assert spec.name == "spec"
