"""The report of a comparison between two runs."""

from augfedcbt.evaluation.comparison import CAVEAT, TOP_EDGES, Comparison
from augfedcbt.report import networks, run_tables
from augfedcbt.report.page import Report
from augfedcbt.report.run import SYNTHETIC
from augfedcbt.report.style import house_style


@house_style()
def comparison_report(comparison: Comparison, name_a: str, name_b: str) -> Report:
    regions, difference = comparison.a.regions, comparison.difference
    report = Report(
        "Two templates compared",
        f"A is {name_a} and B is {name_b}. Every difference is A minus B, in units of the views' "
        "common scale, in which a typical edge is 1.",
        [SYNTHETIC] * (comparison.a.synthetic or comparison.b.synthetic) + [CAVEAT],
    )
    report.section("Difference")
    scale = networks.colour_scale([difference], signed=True)
    report.figure(
        "difference",
        networks.heatmap(difference, regions, "A minus B", scale),
        "Between the consortium's templates. Red edges are stronger in A, and blue ones in B.",
    )
    report.tables["difference"] = run_tables.matrix(difference, regions)
    report.section("Regions and edges")
    report.table("regions", comparison.regions, "Regions by the change in their edges.", most=10)
    report.table("edges", comparison.edges, "Edges by size of difference.", most=TOP_EDGES)
    report.section("Do the sites agree?", *comparison.notes)
    report.table(
        "sites",
        comparison.sites,
        "For each site in both runs: how its own difference correlates with the other sites', and "
        f"the share of the top {TOP_EDGES} edges on which it has the consortium's sign.",
    )
    return report
