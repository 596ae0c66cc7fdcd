"""Commands that prepare a real federation."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import augfedcbt
from augfedcbt.cli.options import (
    Assignments,
    BundleCode,
    Config,
    Method,
    ScaleFrom,
    Seed,
    study_settings,
    text,
)
from augfedcbt.errors import InputError

site = Typer(
    help="Set up a hospital's site.\n\n\b\nExample:\n"
    "  augfedcbt site init kit --cohort controls-rh=ours.npz",
    no_args_is_help=True,
    rich_markup_mode=None,
)


def job(
    out: Annotated[Path, text("DIR", "The job's folder.")],
    method: Method = None,
    config: Config = None,
    assignments: Assignments = None,
    seed: Seed = None,
    scale_from: ScaleFrom = None,
    bundle_code: BundleCode = False,
) -> None:
    """Write a FLARE job to submit.

    \b
    Example:
      augfedcbt job --out study --set cohort=controls-rh --set sites=NYU,UM_1,PITT
    """
    values = study_settings(config, assignments, scale_from, method=method, seed=seed)
    augfedcbt.write_job(out, bundle_code=bundle_code, **values)
    print(f"Wrote {out}. Submit it with nvflare job submit.")


@site.command()
def init(
    kit: Annotated[Path, Argument(help="The startup kit's folder, with startup/ and local/.")],
    cohorts: Annotated[
        list[str] | None, text("NAME=PATH", "A cohort that jobs may name; repeatable.", "--cohort")
    ] = None,
    min_subjects: Annotated[int | None, text("N", "Behind anything that leaves; 5.")] = None,
    allow: Annotated[str | None, text("A,B", "Kinds of aggregate that may leave; all.")] = None,
    threads: Annotated[int | None, text("N", "For training.")] = None,
    runs_dir: Annotated[Path | None, text("DIR", "For the site's logs and results.")] = None,
    simulator: Annotated[
        bool, Option("--simulator", help="Make a workspace for `nvflare simulator` instead.")
    ] = False,
) -> None:
    """Add cohorts, a policy and the class allow-list to a startup kit.

    What is already there is kept. On the server's kit, give no cohort.

    \b
    Example:
      augfedcbt site init kit --cohort controls-rh=ours.npz --min-subjects 10
    """
    named = {}
    for pair in cohorts or ():
        name, equals, path = pair.partition("=")
        if not equals or not path:
            raise InputError(f"--cohort {pair}: expected NAME=PATH, such as default=ours.npz.")
        named[name] = Path(path).expanduser()
    config = augfedcbt.init_site(
        kit,
        named,
        simulator=simulator,
        min_subjects=min_subjects,
        allow=allow,
        threads=threads,
        runs_dir=runs_dir and runs_dir.resolve(),
    )
    print(f"Set up {kit / 'local'}.")
    for name, location in config.cohorts.items():
        print(f"  cohort {name}: {location}")
    policy = config.policy
    print(f"  may leave, from {policy.min_subjects} subjects or more: {', '.join(policy.allow)}")
