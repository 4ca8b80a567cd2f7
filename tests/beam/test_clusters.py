"""What is settled before a job goes to a cluster."""

import pytest

import labelmill
from labelmill.beam.cluster import with_defaults
from tests.support.datasets import make_voc, numbered

FLINK = ["--runner=FlinkRunner", "--flink_master=flink.invalid:8081"]
DATAFLOW = ["--runner=DataflowRunner", "--temp_location=gs://my-bucket/temp"]


@pytest.mark.parametrize("beam", [FLINK, DATAFLOW, [*FLINK, "--environment_type=EXTERNAL"]])
def test_a_local_path_is_refused_with_the_reason(tmp_path, beam):
    source = make_voc(tmp_path / "voc", numbered(2))
    for arguments in ((source, "gs://my-bucket/out"), ("gs://my-bucket/voc", tmp_path / "out")):
        with pytest.raises(labelmill.UsageError, match=f"{tmp_path}.* is on this machine"):
            labelmill.convert(*arguments, beam=beam)
    with pytest.raises(labelmill.UsageError, match=r"is on this machine|--temp_location"):
        labelmill.check(source, beam=beam[:1] + FLINK[1:])
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("beam", [[], ["--runner=FlinkRunner"]])
def test_workers_that_end_with_the_command_cannot_be_left(tmp_path, beam):
    source = make_voc(tmp_path / "voc", numbered(2))
    with pytest.raises(labelmill.UsageError, match="--detach needs a cluster"):
        labelmill.convert(source, tmp_path / "out", detach=True, beam=beam)


def test_the_user_s_options_win_over_the_defaults():
    given = [*FLINK, "--environment_type=EXTERNAL", "--number_of_execution_retries", "7"]
    arguments = with_defaults(given, 3, ["s3"])
    assert arguments[: len(given)] == given and "--sdk_worker_parallelism=3" in arguments
    assert sum("retries" in word for word in arguments) == 1


@pytest.mark.parametrize(
    ("beam", "ships"),
    [
        (FLINK, True),
        (DATAFLOW, True),
        ([*FLINK, "--environment_config=my-image"], False),
        ([*FLINK, "--environment_type=EXTERNAL"], False),
        ([*DATAFLOW, "--sdk_container_image=my-image"], False),
    ],
)
def test_the_package_is_sent_only_to_workers_that_start_without_it(beam, ships):
    assert any(word.endswith(".whl") for word in with_defaults(beam, None, [])) == ships
