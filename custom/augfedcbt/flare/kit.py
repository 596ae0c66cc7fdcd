"""Setting up a site's startup kit, or a simulator workspace."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from augfedcbt.data.cohort import load_cohort
from augfedcbt.errors import InputError
from augfedcbt.federation.policy import SITE_FILE, SiteConfig
from augfedcbt.files import write_json, write_text
from augfedcbt.flare.job import COMPONENTS


def init_site(
    kit: str | Path,
    cohorts: Mapping[str, str | Path] | None = None,
    *,
    simulator: bool = False,
    **choices: Any,
) -> SiteConfig:
    """Add cohorts, a policy and the class allow-list to a kit, keeping what is already there.

    Args:
        cohorts: By name, a cohort file or a folder with one `SITE.npz` for each site.
        simulator: `kit` is a workspace for `nvflare simulator`, and is made if need be.
        choices: Any of `min_subjects`, `allow`, `threads` and `runs_dir`.
    """
    kit = Path(kit).resolve()
    local = kit / "local"
    paths = {name: Path(path).resolve() for name, path in (cohorts or {}).items()}
    if simulator:
        _check_workspace(kit, paths)
    elif not (kit / "startup").is_dir() or not local.is_dir():
        raise InputError(
            f"{kit} is not a startup kit, which holds startup/ and local/. "
            "For a workspace of `nvflare simulator`, add --simulator."
        )
    for path in paths.values():
        if not path.is_dir():
            load_cohort(path)
    values = SiteConfig.read(local / SITE_FILE).model_dump()
    values["cohorts"] |= paths
    for key, value in choices.items():
        if value is not None:
            (values["policy"] if key in values["policy"] else values)[key] = value
    config = SiteConfig.parse(values, "site init")
    allow_components(local)
    write_text(local / SITE_FILE, yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False))
    return config


def allow_components(local: Path) -> None:
    """Name each class: allowing the package would let a job construct anything that it imports."""
    own, default = local / "resources.json", local / "resources.json.default"
    source = own if own.exists() else default
    try:
        resources = json.loads(source.read_bytes() if source.exists() else '{"format_version": 2}')
    except ValueError as error:
        raise InputError(f"{source} is not valid JSON ({error}). Mend it first.") from error
    if source == default:
        # A server would keep its jobs in the system's temporary folder.
        storage = json.dumps(f"{local.parent}/storage/")[:-1]
        resources = json.loads(json.dumps(resources).replace('"/tmp/nvflare/', storage))
    # FLARE would copy the site's error log to the server, past the log of what was sent.
    resources["allow_log_streaming"] = False
    if "class_allow_list" not in resources:
        from nvflare.app_common.default_component_policy import DEFAULT_CLASS_ALLOW_LIST

        resources["class_allow_list"] = list(DEFAULT_CLASS_ALLOW_LIST)
    allowed = resources["class_allow_list"]
    allowed += [path for path in COMPONENTS.values() if path not in allowed]
    write_json(own, resources)


def _check_workspace(workspace: Path, cohorts: Mapping[str, Path]) -> None:
    inside = any(path.is_relative_to(workspace) for path in cohorts.values())
    foreign = workspace.is_dir() and any(workspace.iterdir()) and not (workspace / "local").is_dir()
    if inside or foreign:
        raise InputError(
            f"`nvflare simulator` empties its workspace, and {workspace} holds your files. "
            "Choose a new folder."
        )
