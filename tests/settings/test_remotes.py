import pytest

from labelmill.model.errors import BadInputError, UsageError
from labelmill.model.job_file import SYNC_KEYS, load_job_file
from labelmill.model.remote_options import parse_duration, parse_remote
from tests.support.datasets import put

URL = "url: https://cvat.example.com"


@pytest.fixture
def parse(tmp_path):
    def run(*lines):
        job = put(tmp_path / "job.yaml", "\n  ".join(["cvat:", *lines]))
        return parse_remote("cvat", load_job_file(str(job), SYNC_KEYS)["cvat"], str(tmp_path))

    return run


def test_values_are_read_as_typed(parse):
    remote = parse(f"{URL}/", "Job: [7, '8', 7]", "project: 010", "task:", "organization: no")
    assert remote.targets == (("project", 10), ("job", 7), ("job", 8))
    assert (remote.url, remote.organization) == ("https://cvat.example.com", "no")


@pytest.mark.parametrize(
    ("lines", "text"),
    [
        (["url: cvat.example.com", "task: 1"], "as https://host"),
        (["url: https://me:hidden@cvat.example.com", "task: 1"], "with no password"),
        (["url: https://cvat example.com", "task: 1"], "as https://host"),
        (["url: https://cvat..example.com", "task: 1"], "as https://host"),
        ([f"{URL}/tasks/4/jobs/9", "task: 1"], "take /tasks/4/jobs/9 off its end"),
        ([URL, "project: Pets"], "project takes the number in its page's address"),
        ([URL, "task: 4,7"], r"a list such as \[4, 7\]"),
        ([URL, "task: 4,700"], r"a list such as \[4, 7\]"),
        ([URL, "task: 1", "Task: [2]"], "task is given twice"),
        ([URL, "tasks: [2]"], "did you mean task"),
        ([URL, "projects: [2]"], "did you mean project"),
        ([URL, "jobs: [2]"], "did you mean job"),
        ([URL, "job: 2", "organisation: team"], "did you mean organization"),
        ([URL, "projet: 1"], "did you mean project"),
        ([URL, "task: 1", "organization: Équipe 1"], "takes the short name"),
        ([URL, "task: 1", "only_completed: some"], "only_completed"),
        ([URL, "task: 1", "token: hidden"], "must not hold a token"),
        ([URL, "task: 1", "token_env: hidden.value"], "not its value"),
        ([URL, "task: 1", "token_env: A", "token_file: b"], "not both"),
    ],
)
def test_refusals(parse, lines, text):
    with pytest.raises(BadInputError, match=text) as refusal:
        parse(*lines)
    assert "hidden" not in str(refusal.value)


def test_a_token_file_may_be_named_through_a_variable(parse, tmp_path, monkeypatch):
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path / "secrets"))
    remote = parse(URL, "task: 1", "token_file: $CREDENTIALS_DIRECTORY/cvat")
    with pytest.raises(UsageError, match="secrets/cvat: No such file"):
        remote.read_token()
    put(tmp_path / "secrets/cvat", "Bearer hidden\n")
    with pytest.raises(UsageError, match=r"secrets/cvat must hold the token alone, on one line$"):
        remote.read_token()
    put(tmp_path / "secrets/cvat", "hidden\n")
    assert remote.read_token() == "hidden"


def test_a_no_break_space_in_a_block_is_found_on_its_own_line(parse):
    with pytest.raises(UsageError, match="line 2: not valid YAML: there is a no-break space"):
        parse(URL.replace(" ", "\u00a0"), "", "task: 1")


def test_durations():
    assert list(map(parse_duration, ["90", "90s", "30 M", "1.5h"])) == [90, 90, 1800, 5400]
    for text in ("1:30", "0", "-1m", "721h", "nan"):
        with pytest.raises(BadInputError, match="is not a time"):
            parse_duration(text)
