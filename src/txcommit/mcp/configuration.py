"""The operator's TOML file. Nothing that a client sends can change what it says."""

import tomllib
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

import webencodings
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
)

from txcommit import SECRET_FILES, Check, HistoryLimits, InvalidConfig, Limits

Mode = Literal["write", "confirm", "read-only"]
ToolSet = Literal["all", "files"]

MAX_FILE_BYTES = 1 << 20


class Strict(BaseModel):
    """A misspelt name is an error: it may be the one that was meant to keep something safe."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


def explain(error: ValidationError, noun: str) -> str:
    sentences = []
    for problem in error.errors(include_input=False, include_url=False)[:10]:
        parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"])
        subject = f"The {noun} {''.join(parts).removeprefix('.')[:100]!r}"
        known = {"extra_forbidden": "is unknown", "missing": "is missing"}.get(problem["type"])
        sentences.append(f"{subject} {known or 'is not valid: ' + problem['msg']}.")
    return " ".join(sentences)


def _named(given: object) -> object:
    return {"name": given} if isinstance(given, str) else given


class _Check(Strict):
    name: str
    command: list[str] = []
    patterns: list[str] = []
    required: bool = Check.required
    timeout: float = Check.timeout
    env: dict[str, str] = {}
    include_ignored: list[str] = []


class _Limits(Strict):
    """Lower than the library's, since a client may hold several transactions open."""

    file_bytes: PositiveInt = 64 << 20
    transaction_bytes: PositiveInt = 128 << 20
    paths: PositiveInt = 50_000
    open_transactions: PositiveInt = 16


class _History(Strict):
    commits: NonNegativeInt = HistoryLimits.commits
    total_bytes: NonNegativeInt = HistoryLimits.total_bytes
    snapshots: NonNegativeInt = HistoryLimits.snapshots
    snapshot_bytes: NonNegativeInt = HistoryLimits.snapshot_bytes


class _File(Strict):
    mode: Mode = "write"
    tools: ToolSet = "all"
    hide: list[str] | None = None
    protect: list[str] = []
    allow: list[str] = []
    checks: list[Annotated[_Check, BeforeValidator(_named)]] = []
    limits: _Limits = _Limits()
    history: _History = _History()


@dataclass(frozen=True)
class Settings:
    mode: Mode
    limits: Limits
    open_transactions: int
    host_options: dict[str, Any]
    tools: ToolSet
    author: str | None


def load(
    path: str | None, mode: Mode | None, tools: ToolSet | None = None, author: str | None = None
) -> Settings:
    if mode not in (None, *get_args(Mode)):
        raise InvalidConfig(f"The mode is 'write', 'confirm' or 'read-only', not {mode!r}.")
    file = _File() if path is None else _read(path)
    limits = Limits(**file.limits.model_dump(exclude={"open_transactions"}))
    history = HistoryLimits(**file.history.model_dump())
    options = {
        # To add one pattern must not show all the rest.
        "hide": [] if file.hide == [] else [*SECRET_FILES, *(file.hide or ())],
        "protect": file.protect,
        "allow": file.allow,
        "protect_always": path,
        "checks": [Check(**check.model_dump()) for check in file.checks],
        "history": history if history.commits and history.total_bytes else None,
    }
    most = file.limits.open_transactions
    return Settings(mode or file.mode, limits, most, options, tools or file.tools, author)


def _read(path: str) -> _File:
    def invalid(predicate: str) -> InvalidConfig:
        return InvalidConfig(f"The configuration file {path!r} {predicate}", paths=[path])

    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise invalid(f"is larger than {MAX_FILE_BYTES} bytes.")
        return _File.model_validate(tomllib.loads(webencodings.decode(data, "utf-8", "strict")[0]))
    except OSError as error:
        raise invalid(f"cannot be read: {error.strerror}.") from error
    except UnicodeError as error:
        raise invalid(f"must be saved as UTF-8: {error}.") from error
    except ValidationError as error:
        raise invalid(f"has a mistake. {explain(error, 'key')}") from error
    except (ValueError, RecursionError) as error:
        raise invalid(f"is not valid TOML: {error}.") from error
