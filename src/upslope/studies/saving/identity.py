"""What must stay the same for a study to continue in its folder."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from upslope.storage import migrations
from upslope.studies.entries import Entry

ENVS_CODE = "environments' code"
AGENTS_CODE = "agents' code"
BASELINES_CODE = "baseline's code"
DIFFERENCES = {
    BASELINES_CODE: "its baseline was another, or cannot be shown to be the same",
    ENVS_CODE: "its environments' code or arguments were others, or cannot be shown to be the same",
    AGENTS_CODE: "its agents' own classes or modules were others, or cannot be shown to be the same",
}


@dataclass(frozen=True)
class Identity:
    kind: str
    entries: list[Entry]
    terms: Mapping[str, Any]  # whatever else decides the results
    usual_space: Mapping[str, Any] | None = None  # for a search that was given none

    def data(self) -> dict[str, Any]:
        """As the folder stores it."""
        return {
            "kind": self.kind,
            "environments": list(dict.fromkeys(entry.env for entry in self.entries)),
            ENVS_CODE: {entry.env: entry.env_bundle.bundle.digest for entry in self.entries},
            "agents": list(dict.fromkeys(entry.agent for entry in self.entries)),
            AGENTS_CODE: [entry.plan_bundle.digest for entry in self.entries],
            BASELINES_CODE: self.entries[0].baseline and self.entries[0].baseline.digest,
            **self.terms,
            "settings": [entry.settings for entry in self.entries],
        }

    def difference(self, stored: Mapping[str, Any]) -> str | None:
        """The first difference from a stored identity, in words."""
        for name, value in self.data().items():
            if name != "settings" and plain(value) != stored.get(name):
                return DIFFERENCES.get(name, f"see its {name}")
        for entry, settings in zip(self.entries, stored["settings"], strict=True):
            if changed := changed_settings(entry, settings):
                return f"see its settings, where {changed[0]} differs for {entry.agent}"
        return None


def changed_settings(entry: Entry, stored: Mapping[str, Any]) -> list[str]:
    """A setting that is newer than the study may be left at its default, unless ADDED_SETTINGS asks for another."""
    then = migrations.settings(stored)
    now = plain(entry.settings)
    return sorted(name for name in then.keys() | entry.chosen if now.get(name) != then.get(name))


def plain(value: Any) -> Any:
    """As it would come back from a JSON file."""
    return json.loads(json.dumps(value))
