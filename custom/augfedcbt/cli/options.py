"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option


def text(metavar: str, explanation: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=explanation, show_default=False)


Method = Annotated[
    str | None,
    text("NAME", "augfedcbt (default), fedcbt, augdgn, dgn, fedcbt-tw, augfedcbt-plus, fedmedian."),
]
Config = Annotated[Path | None, text("YAML", "A file of settings.")]
Assignments = Annotated[list[str] | None, text("KEY=VALUE", "One setting; repeatable.", "--set")]
Seed = Annotated[int | None, text("N", "The same seed gives the same templates.")]
ScaleFrom = Annotated[Path | None, text("RUN", "Reuse a run's view scales, to compare with it.")]
BundleCode = Annotated[
    bool, Option("--bundle-code", help="Put this package in the job, for sites that accept code.")
]


def study_settings(
    config: Path | None, assignments: list[str] | None, scale_from: Path | None, **options: Any
) -> dict[str, Any]:
    """Checked here, since an unknown key could otherwise pass for another argument of the API."""
    from augfedcbt.federation.result import Result
    from augfedcbt.federation.settings import Settings, gather

    scales = Result.load(scale_from).scales if scale_from else None
    values = gather(config, assignments or (), view_scale=scales, **options)
    Settings.parse(values, f"{config} or --set" if config else "settings")
    return values
