import pytest

from labelmill.model.errors import UsageError
from labelmill.model.job_file import load_job_file
from labelmill.model.options import make_settings
from labelmill.model.values import Mount
from tests.support.datasets import put

JOB = """\
sources: [data, "s3://bucket/more"]
Output: /exports/a
val-split: 10%
classes: [no, 007, 1.10, café]
map: {on: no}
label_map: ids.pbtxt
shards:
storage_options: {s3: {anon: true}}
"""
ALIASES = "classes:\n- &a0 [x]\n" + "".join(
    f"- &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12)
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_names_are_taken_as_typed_and_paths_from_the_file(tmp_path, encoding):
    job = load_job_file(str(put(tmp_path / "job.yaml", JOB.replace("\n", "\r\n").encode(encoding))))
    assert [each.path for each in job.pop("sources")] == [f"{tmp_path}/data", "s3://bucket/more"]
    assert job.pop("output") == "/exports/a"
    settings = make_settings(job)
    assert (settings.classes, settings.map) == (("no", "007", "1.10", "café"), {"on": "no"})
    assert (settings.val_split, settings.shards) == (0.1, None)
    assert settings.label_map == f"{tmp_path}/ids.pbtxt"
    assert settings.storage_options == {"s3": {"anon": True}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected one block"),
        ("seed: 1\n---\nseed: 2\n", "expected one block"),
        ("seed: 1\nshard: 2\n", "line 2: there is no option 'shard'; did you mean shards"),
        ("source: a\n", "there is no option 'source'; did you mean sources"),
        ("from_: voc\n", "there is no option 'from_'; did you mean from"),
        ("val_split: 1\nval-split: 2\n", "line 2: val-split is given twice"),
        ("map:\n  a: b\n  a: c\n", "line 3: a is given twice"),
        ("seed: 1\nshards: many\n", "line 2: shards: .*not a number"),
        ("seed: 1\nmap: [a\n", "line 3: not valid YAML"),
        ("seed: 1\nshards:\u00a02\nfresh: yes\n", "no-break space"),
        ("map:\n\ta: b\n", "line 2: .*tab"),
        ("```yaml\nseed: 1\n```\n", "line 1: .*Markdown"),
        ("beam: {day: 2020-13-45}", "line 1: beam: .*quote it"),
        ("beam: {a: !!timestamp x}", "line 1: beam: .*quote it"),
        ("beam: !!python/name:os.getcwd ''", "not valid YAML"),
        pytest.param("map: " + "[" * 600 + "]" * 600, "nested too deeply", id="nesting"),
        pytest.param(ALIASES, "over the limit", id="aliases"),
        pytest.param("#" * (5 << 20), "over the limit of 4 MB", id="size"),
    ],
)
def test_faults_name_the_file_and_the_place(tmp_path, text, message):
    with pytest.raises(UsageError, match=f"job.yaml.*{message}"):
        load_job_file(str(put(tmp_path / "job.yaml", text)))


@pytest.mark.parametrize("value", ["{s3: {secret: hunter2}", "hunter2", "{s3: hunter2}"])
def test_messages_do_not_quote_credentials(tmp_path, value):
    with pytest.raises(UsageError) as failure:
        load_job_file(str(put(tmp_path / "job.yaml", f"storage_options: {value}\n")))
    assert "hunter2" not in str(failure.value)


def test_a_missing_file_is_a_usage_error(tmp_path):
    with pytest.raises(UsageError, match="cannot read the job file"):
        load_job_file(str(tmp_path / "job.yaml"))


def test_a_mounted_folder_starts_at_the_file(tmp_path):
    job = load_job_file(str(put(tmp_path / "jobs/a.yaml", "mount: [../photos:/photos, /records]")))
    mounts = (Mount(f"{tmp_path}/photos", "/photos"), Mount(None, "/records"))
    assert make_settings(job).mount == mounts
