"""Rendering a FLARE job from settings."""

import shutil
from pathlib import Path
from typing import Any

from augfedcbt.errors import InputError
from augfedcbt.federation.checkpoint import Checkpoint
from augfedcbt.federation.messages import Task
from augfedcbt.federation.settings import Settings
from augfedcbt.files import atomic_folder, write_json
from augfedcbt.flare.layout import BOARD_FOLDER, RECEIVER_ID, RESULT_FOLDER, RESUME_FILE

_PACKAGE = Path(__file__).resolve().parents[1]
COMPONENTS = {
    "controller": "augfedcbt.flare.controller.StudyController",
    "aggregator": "augfedcbt.flare.aggregator.RoundAggregator",
    "executor": "augfedcbt.flare.executor.SiteExecutor",
}
# Arrays this small are quicker inside a message than through FLARE's download service.
_COMMON = {"format_version": 2, "np_download_chunk_size": 0}


def render_job(
    settings: Settings, out: Path, *, bundle_code: bool = False, resume: Checkpoint | None = None
) -> None:
    """Write a job folder, replacing an earlier job there.

    Args:
        bundle_code: Put this package in the job, for sites that accept code.
        resume: The job continues from this checkpoint, which only the server receives.
    """
    if out.exists() and any(out.iterdir()) and not _is_job(out):
        raise InputError(f"{out} holds files that are not a job. Choose another --out.")
    sites = sorted(resume.sites or settings.sites) if resume else []
    server_app, site_app = ("server_app", "site_app") if sites else ("app", "app")
    deploy_map = {server_app: ["server"], site_app: sites} if sites else {"app": ["@ALL"]}
    meta = {
        "name": settings.method,
        "resource_spec": {},
        "min_clients": settings.quorum(len(sites or settings.sites)),
        "deploy_map": deploy_map,
    }
    with atomic_folder(out) as job:
        write_json(job / "meta.json", meta)
        write_json(job / server_app / "config" / "config_fed_server.json", _server(settings))
        write_json(job / site_app / "config" / "config_fed_client.json", _site())
        if resume:
            resume.save(job / server_app / "config" / RESUME_FILE)
        for app in deploy_map if bundle_code else ():
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(_PACKAGE, job / app / "custom" / _PACKAGE.name, ignore=ignore)


def _is_job(folder: Path) -> bool:
    names = {entry.name for entry in folder.iterdir()}
    return names in ({"meta.json", "app"}, {"meta.json", "server_app", "site_app"})


def _server(settings: Settings) -> dict[str, Any]:
    generators = "nvflare.app_common.shareablegenerators"
    return _COMMON | {
        "server": {"task_request_interval": 0.02},
        "workflows": [
            {
                "id": "study",
                "path": COMPONENTS["controller"],
                "args": {"settings": settings.model_dump(mode="json")},
            }
        ],
        "components": [
            {"id": "aggregator", "path": COMPONENTS["aggregator"]},
            {
                "id": "shareable_generator",
                "path": f"{generators}.full_model_shareable_generator.FullModelShareableGenerator",
            },
            {
                "id": RECEIVER_ID,
                "path": "nvflare.app_opt.tracking.tb.tb_receiver.TBAnalyticsReceiver",
                "args": {"tb_folder": f"{RESULT_FOLDER}/{BOARD_FOLDER}"},
            },
        ],
    }


def _site() -> dict[str, Any]:
    executor = {"path": COMPONENTS["executor"]}
    return _COMMON | {"executors": [{"tasks": list(Task), "executor": executor}]}
