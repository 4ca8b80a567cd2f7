"""What a labelling tool supplies in order to be synced from."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from labelmill.model.findings import Finding
from labelmill.model.remote_options import Remote
from labelmill.remotes.http import Server
from labelmill.storage.folder import WritableFolder


@dataclass(frozen=True)
class Target:
    """A project, task or job."""

    kind: str
    id: int
    state: str
    """This fingerprint changes when anything in the target does."""
    part_of: int | None = None
    """A job's task. Its other jobs may hold some of the same frames."""
    crowd_classes: tuple[str, ...] | None = None
    spare_classes: tuple[str, ...] = ()
    """Source explains these two fields."""
    notes: tuple[Finding, ...] = ()


@dataclass
class Fetched:
    source: str
    """The file to convert, relative to the target's cache folder."""
    findings: list[Finding] = field(default_factory=list)
    """Any of these means that the next sync must fetch again."""
    notes: list[Finding] = field(default_factory=list)
    """These findings stay valid until the target changes."""


class Tool(ABC):
    title: str
    format: str
    """The fetched file has this format."""

    def __init__(self, remote: Remote, deadline: float) -> None:
        self.remote = remote
        self.token = remote.read_token()
        self.server = Server(self.title, remote.url, deadline)
        self.server.secrets.append(self.token)

    @abstractmethod
    def targets(self) -> list[Target]:
        """List the targets and their states, without downloading them."""

    @abstractmethod
    def fetch(self, target: Target, cache: WritableFolder, force: bool) -> Fetched: ...
