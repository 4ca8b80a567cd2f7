"""The keys that a job file has for `labelmill sync`."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from labelmill.model import values
from labelmill.model.errors import BadInputError, UsageError
from labelmill.model.options import option_name, suggestion
from labelmill.model.source_spec import resolve_path
from labelmill.model.text import decode_text, parse_flag, parse_number, quoted

_COMMON = ("url", "token_env", "token_file")
_KEYS = {
    "cvat": (*_COMMON, "project", "task", "job", "organization", "only_completed"),
    "label_studio": (*_COMMON, "project"),
}
_KINDS = ("project", "task", "job")
_USUAL_VARIABLES = {"cvat": "CVAT_ACCESS_TOKEN", "label_studio": "LABEL_STUDIO_API_KEY"}
_SECONDS = {"s": 1, "m": 60, "h": 3600}
_MOST_SECONDS = 30 * 86400


@dataclass(frozen=True)
class Remote:
    """A labelling tool's server. It says where the token is, and never holds it."""

    tool: str
    url: str
    targets: tuple[tuple[str, int], ...]
    """Such as ("project", 5)."""
    token_env: str
    token_file: str | None = None
    organization: str | None = None
    only_completed: bool = False

    def read_token(self) -> str:
        if self.token_file:
            origin = self.token_file
            try:
                with open(self.token_file, "rb") as file:
                    token = decode_text(file.read(1 << 16), origin, []).strip()
            except (OSError, BadInputError) as error:
                reason = getattr(error, "strerror", "it is not text")
                raise UsageError(f"cannot read the token from {origin}: {reason}") from None
        else:
            origin, token = f"${self.token_env}", os.environ.get(self.token_env, "").strip()
        if not token:
            raise UsageError(
                f"there is no token in {origin}; set it, or name "
                "another with token_env or token_file"
            )
        if not re.fullmatch(r"[!-~]+", token):
            raise UsageError(f"{origin} must hold the token alone, on one line")
        return token


def parse_remote(tool: str, block: object, folder: str) -> Remote:
    given = _given_keys(tool, block)
    targets = [(kind, id) for kind in _KINDS if kind in given for id in _ids(kind, given[kind])]
    if not targets:
        kinds = "project, task or job" if tool == "cvat" else "project"
        raise BadInputError(f"give the id of a {kinds}")
    if "token_env" in given and "token_file" in given:
        raise BadInputError("give token_env or token_file, not both")
    variable = values.text(given.get("token_env", _USUAL_VARIABLES[tool])).strip()
    # Somebody who pastes the token here must not see it echoed into a log.
    if not re.fullmatch(r"[A-Za-z_]\w*", variable) or re.fullmatch(r"[0-9a-f]{32,}", variable):
        raise BadInputError("token_env takes the name of an environment variable, not its value")
    file = given.get("token_file")
    return Remote(
        tool,
        _server_url(given.get("url")),
        tuple(dict.fromkeys(targets)),
        variable,
        None if file is None else resolve_path(os.path.expandvars(values.text(file)), folder),
        _slug(given["organization"]) if "organization" in given else None,
        parse_flag(given.get("only_completed"), "only_completed"),
    )


def _given_keys(tool: str, block: object) -> dict[str, Any]:
    if not isinstance(block, Mapping):
        raise BadInputError("expected a block with url and project")
    given: dict[str, Any] = {}
    for key, value in block.items():
        name = option_name(str(key))
        if name in ("token", "api_key", "password"):
            raise BadInputError(f"a job file must not hold a {name}; use token_env or token_file")
        if name not in _KEYS[tool]:
            raise BadInputError(f"there is no key {key!r}{suggestion(name, _KEYS[tool])}")
        if name in given:
            raise BadInputError(f"{name} is given twice; keep one")
        if value is not None:
            given[name] = value
    return given


def _ids(kind: str, value: object) -> list[int]:
    try:
        listed = value if isinstance(value, list) else [value]
        return list(map(values.whole_number(1, 2**53), listed))
    except BadInputError:
        raise BadInputError(
            f"{kind} takes the number in its page's address, or a list such as [4, 7], "
            f"not {quoted(value)}"
        ) from None


def _slug(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[\w-]*", value.strip(), re.ASCII):
        raise BadInputError(f"organization takes the short name, as my-team, not {quoted(value)}")
    return value.strip()


def parse_duration(value: object) -> float:
    text = str(value).strip().lower()
    number, unit = (text[:-1], text[-1]) if text[-1:] in _SECONDS else (text, "s")
    try:
        seconds = parse_number(number, "it") * _SECONDS[unit]
    except BadInputError:
        seconds = 0
    if not 0 < seconds <= _MOST_SECONDS:
        raise BadInputError(f"{quoted(value)} is not a time such as 90s, 30m or 2h, up to 30 days")
    return seconds


def _server_url(value: object) -> str:
    try:
        url = urlsplit(value.strip() if isinstance(value, str) else "")
        is_sound = url.scheme in ("http", "https") and url.port != 0
        is_sound = is_sound and bool((url.hostname or "").encode("idna"))
        is_sound = is_sound and not re.search(r"[\s\x00-\x1f\x7f]", url.geturl())
    except ValueError:
        is_sound = False
    if not is_sound or url.query or "@" in url.netloc:
        raise BadInputError("url must be the server's address, as https://host, with no password")
    if page := re.search(r"/(projects|tasks|jobs)/\d+(/.*)?$", url.path):
        raise BadInputError(f"url is the address of a page; take {page[0]} off its end")
    return f"{url.scheme}://{url.netloc}{url.path}".rstrip("/")
