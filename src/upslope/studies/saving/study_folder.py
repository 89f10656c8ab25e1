"""A study's folder: what the study is, and each finished run, so that it can continue after an interruption."""

import dataclasses
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from upslope.errors import UpslopeError
from upslope.policy.policy import load
from upslope.storage.files import FORMAT_VERSION, replacing
from upslope.storage.names import STORED_NAMES
from upslope.studies.code import data_files
from upslope.studies.entries import Entry
from upslope.studies.execution.jobs import Job, Result
from upslope.studies.saving import format_one
from upslope.studies.saving.identity import Identity
from upslope.training.saving.folder import locked

STUDY_FILE = "study.json"
RUNS_FOLDER = "runs"
# The fields of a result, by their names in a run's record.
RECORD = {name: field.name for name, field in zip(STORED_NAMES[Result], dataclasses.fields(Result), strict=True)}


def as_begun(entries: list[Entry], out: str | os.PathLike[str] | None) -> list[Entry]:
    """In a study that format 1 began, a setting that is newer, and is left to its default, does what was done then."""
    with suppress(OSError, ValueError, LookupError, TypeError):  # `StudyFolder` says what is wrong
        about = json.loads((Path(out).expanduser() / STUDY_FILE).read_text("utf-8")) if out is not None else {}
        if about["version"] == 1 or format_one.REMEMBERED in about["remembered"]:
            return [format_one.as_then(entry) for entry in entries]
    return entries


class StudyFolder:
    """Held by one process at a time, until `release`.

    `identity` must be as the folder has it. `extent` lists the seeds or trials, and may grow.
    """

    def __init__(self, path: Path, identity: Identity, extent: list[int]) -> None:
        self.path = path
        self._about: dict[str, Any] = {
            "version": FORMAT_VERSION,
            "identity": identity.data(),
            "extent": extent,
            "remembered": {},
        }
        try:
            if path.is_dir():
                self._require_same_study(identity)
        except OSError as error:
            raise UpslopeError(f"Cannot use {path} as a study folder: {error}") from None
        self._lock = locked(path, "study")

    def _require_same_study(self, identity: Identity) -> None:
        path = self.path
        if not (path / STUDY_FILE).exists():
            if taken := sorted(entry.name for entry in path.iterdir() if not entry.name.startswith(".")):
                raise UpslopeError(f"{path} holds {taken[0]}, and no study. Choose an empty or a new folder.")
            return
        try:
            theirs = json.loads((path / STUDY_FILE).read_text("utf-8"))
            if theirs["version"] > FORMAT_VERSION:
                raise ValueError("it is from a newer upslope")
            if theirs["version"] == 1:
                theirs = format_one.upgraded(theirs, identity, path)
            difference = identity.difference(theirs["identity"])
            shrunk = not set(theirs["extent"]) <= set(self._about["extent"])
            self._about |= {"identity": theirs["identity"], "remembered": dict(theirs["remembered"])}
        except UpslopeError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError, SyntaxError) as error:
            raise UpslopeError(f"Cannot read {path / STUDY_FILE}: {error}.") from None
        if difference:
            raise UpslopeError(f"{path} holds a different study: {difference}. Choose another folder.")
        if shrunk:
            raise UpslopeError(f"{path} holds a study with seeds or trials that this one lacks. Choose another folder.")

    def begin(self, **to_remember: Any) -> dict[str, Any]:
        """Claim the folder. Returns `to_remember` as it was when the study first began."""
        self._about["remembered"] = remembered = to_remember | self._about["remembered"]
        write_text(self.path / STUDY_FILE, json.dumps(self._about, indent=1))
        return remembered

    def release(self) -> None:
        self._lock.release()

    def keep(self, result: Result) -> None:
        if result.policy:
            result.policy.save(self.path / policy_file(result))
        record = {name: getattr(result, field) for name, field in RECORD.items()}
        record |= {"policy": None, "inputs": data_files.digests(result.inputs)}
        # Written last, since it marks the run as finished.
        write_text(self._record(result.key), json.dumps(record))

    def find(self, job: Job) -> Result | None:
        """None if the run is still to do. So is one that failed, for a cause that may have passed."""
        file = self._record(job.key)
        if not file.exists() and (then := self._about["remembered"].get(format_one.REMEMBERED)):
            file = self._record(format_one.key(job, then))
        if not file.exists():
            return None
        try:
            record = {"version": 1, "inputs": {}} | json.loads(file.read_text("utf-8"))
            changed = data_files.changed(record["inputs"])
            record["inputs"] = list(record["inputs"])
            result = Result(**{RECORD[name]: value for name, value in record.items()})
            result.curve = [(steps, seconds, value) for steps, seconds, value in result.curve]
            if result.error is None:
                result.policy = load(self.path / policy_file(result), like=job.plan_bundle.open().agent)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise UpslopeError(f"Cannot read the run in {file}: {error}\nDelete that file to repeat the run.") from None
        if result.error is not None and not result.diverged:
            return None
        if changed:
            raise UpslopeError(
                f"{self.path} holds a different study: its runs read {changed[0]}, which has since changed or gone. "
                f"Choose another folder."
            )
        return result

    def _record(self, key: str) -> Path:
        return self.path / RUNS_FOLDER / f"{key}.json"


def policy_file(result: Result) -> str:
    return f"{RUNS_FOLDER}/{result.key}.safetensors"


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(text.encode("utf-8"))
