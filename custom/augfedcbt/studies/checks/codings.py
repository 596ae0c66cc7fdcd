"""Which sites hold a covariate as numbers and which as text, and so how it is compared."""

from collections.abc import Mapping

from augfedcbt.studies.checks.columns import is_count
from augfedcbt.studies.checks.comparison import ComparedColumns
from augfedcbt.studies.checks.examination import Examination
from augfedcbt.studies.checks.findings import Finding, problem
from augfedcbt.studies.checks.layouts import dissenters
from augfedcbt.studies.checks.people import names_scanner
from augfedcbt.studies.checks.settings import Checklist
from augfedcbt.studies.common.coding import Coding, CovariateSpec, site_coding


def of_site(found: Examination, checklist: Checklist, min_subjects: int) -> dict[str, Coding]:
    """How a site codes each column that it has examined.

    Args:
        found: The site's examination.
        checklist: Says which columns are categories.
        min_subjects: A column or a level that fewer people have is not mentioned.
    """
    codings, at_fault = {}, {finding.column for finding in found.findings if finding.stops}
    for name in (name for name in found.columns if name not in at_fault):
        cells, wanted = found.cells(name), CovariateSpec(name, checklist.is_categorical(name))
        coding = site_coding(cells, wanted, min_subjects)
        if coding and sum(map(bool, cells)) >= min_subjects:
            codings[name] = coding
    return codings


def compare(
    by_site: Mapping[str, Mapping[str, Coding]], checklist: Checklist, fewest_sites: int
) -> tuple[ComparedColumns, dict[str, list[Finding]]]:
    """What the sites should compare further, and by site the problems that are plain already.

    Args:
        by_site: Each site's codings.
        checklist: The dictionary's range or levels take the place of a comparison.
        fewest_sites: The sizes of a column are compared only if so many sites have it.
    """
    question, problems = ComparedColumns(), dict[str, list[Finding]]()
    for name in sorted({name for codings in by_site.values() for name in codings}):
        entry = checklist.settings.entry(name)
        if entry.levels or names_scanner(name):
            continue
        codings = {site: by_site[site][name] for site in sorted(by_site) if name in by_site[site]}
        kinds = {site: "numbers" if c.numeric else "text" for site, c in codings.items()}
        odd = [] if checklist.is_categorical(name) else list(dissenters(kinds))
        for site, usual in odd:
            text = (
                f"it is coded as {codings[site]}, and at {usual} as {codings[usual]}. Recode it in "
                "the participants table, and import again."
            )
            problems.setdefault(site, []).append(problem(name, text))
        if odd:
            continue
        level_sets = [coding.levels for coding in codings.values() if len(coding.levels) > 1]
        if level_sets:
            question.levels[name] = sorted(level_sets)
        measured = "text" not in kinds.values() and not checklist.is_categorical(name)
        if measured and not entry.range and not is_count(name) and len(codings) >= fewest_sites:
            question.numbers.append(name)
    return question, problems
