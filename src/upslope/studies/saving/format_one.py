"""Continuing a study that was stored in format 1, where its digest can vouch that nothing has changed."""

import ast
import dataclasses
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium

from upslope.errors import UpslopeError
from upslope.storage import migrations
from upslope.studies.entries import Entry
from upslope.studies.execution.jobs import Job
from upslope.studies.saving.format_one_digest import Digest, entry_module_then
from upslope.studies.saving.identity import AGENTS_CODE, ENVS_CODE, Identity, plain

REMEMBERED = "format 1"


def upgraded(about: dict[str, Any], identity: Identity, folder: Path) -> dict[str, Any]:
    """study.json as it would be today. Today's digests take the place of old ones that prove to be the same."""
    old = about["identity"]
    ours = identity.data()
    labels = dict(old["environments"])
    stored = [settings for settings, _ in old["settings"]]
    # For each agent, since one may have gained a setting that another always had.
    names: dict[str, list[str]] = {}
    for settings in stored:
        names[settings["agent"]] = sorted({*names.get(settings["agent"], ()), *settings})
    new = old | {
        "environments": list(labels),
        "settings": list(map(_with_later_settings, stored, identity.entries, strict=False)),
    }
    remembered = about["remembered"] | {REMEMBERED: {ENVS_CODE: old[ENVS_CODE], "settings": names}}
    old_space = ast.literal_eval(old.get("search space", "{}"))
    if identity.usual_space and _low_ends(old_space) == _low_ends(identity.usual_space):
        new["search space"] = ours["search space"]
        remembered["usual_space"] = old["search space"]
    new |= {name: ours[name] for name in (ENVS_CODE, AGENTS_CODE)}
    if not identity.difference(new):
        for entry, (_, digest) in zip(identity.entries, old["settings"], strict=True):
            if not _same_env(entry, labels[entry.env], old[ENVS_CODE][entry.env], folder):
                new[ENVS_CODE] = None
            elif not _vouches([Digest(entry.plan, settings=names[entry.plan.agent.name])], digest, folder):
                new[AGENTS_CODE] = None
    return about | {"identity": new, "remembered": remembered}


def as_then(entry: Entry) -> Entry:
    agent = entry.plan.agent
    added, now = migrations.ADDED_SETTINGS.get(agent.name, {}), agent.settings()
    then = {name: value for name, value in added.items() if now.get(name, value) is None}
    return (
        dataclasses.replace(entry, plan=dataclasses.replace(entry.plan, agent=agent.with_defaults(**then)))
        if then
        else entry
    )


def key(job: Job, remembered: Mapping[str, Any]) -> str:
    """The name that the job's files had in format 1."""
    plan = job.plan_bundle.open()
    names = [*remembered["settings"][plan.agent.name], *job.changes]
    digests = remembered[ENVS_CODE][job.env], Digest(plan, settings=names).text
    return Digest((job.env, job.agent, job.seed, job.episodes, job.x64, digests)).text


def _with_later_settings(stored: Mapping[str, Any], entry: Entry) -> dict[str, Any]:
    """A setting that format 1 lacked may be left at its default."""
    chosen = entry.chosen
    defaults = {name: value for name, value in plain(entry.settings).items() if name not in chosen}
    return defaults | migrations.settings(stored)


def _low_ends(space: Mapping[str, Any]) -> list[Any]:
    """Format 1's usual search differs from today's only in how high some ranges reach."""
    return [(name, span[0] if isinstance(span, tuple) else span) for name, span in space.items()]


def _same_env(entry: Entry, label: Mapping[str, Any], digest: str, folder: Path) -> bool:
    bundle = entry.env_bundle
    source = entry.source
    listed = {name: source.env_args.get(name) for name in label["args"]}
    if plain(listed) != label["args"]:
        return False
    if bundle.file:
        return _vouches([Digest((bundle.factory, source.env_args), bundle.file, known=listed.values())], digest, folder)
    spec = gymnasium.registry.get(source.id or "")
    place = sys.modules.get(source.given.rpartition(":")[0]) if isinstance(source.given, str) else None
    # The registered module was in the digest only if it happened to have been imported.
    found = [
        Digest((source.given, source.env_args, spec, [place, module]), known=listed.values())
        for module in (entry_module_then(spec), None)
    ]
    with_module, without_module = found
    if spec and with_module.code.files != without_module.code.files and without_module.text == digest:
        raise _cannot_vouch(folder, f"the code in {spec.entry_point}")
    return _vouches(found, digest, folder)


def _vouches(found: list[Digest], stored: str, folder: Path) -> bool:
    same = [digest for digest in found if digest.text == stored]
    if same and same[0].blind_spot:
        raise _cannot_vouch(folder, same[0].blind_spot)
    return bool(same)


def _cannot_vouch(folder: Path, what: str) -> UpslopeError:
    return UpslopeError(
        f"{folder} is from an earlier upslope, which did not record {what} in full, so it may hold a different study. "
        f"Its report and policies can still be read. Choose another folder."
    )
