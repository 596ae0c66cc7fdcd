"""A paragraph for a paper's methods section, and the works that it cites."""

from augfedcbt.analyses.template import method_of
from augfedcbt.catalog import stored_study
from augfedcbt.federation.result import Result

REFERENCES = {
    "Chen et al., 2024": "Chen, Wang, Ali and Rekik. AugFedCBT. OHBM, 2024.",
    "Gurbuz and Rekik, 2020": "Gurbuz and Rekik. Deep Graph Normalizer (DGN). MICCAI, 2020.",
    "Bayram and Rekik, 2021": "Bayram and Rekik. Fed-CBT. PRIME-MICCAI, 2021.",
    "Pala and Rekik, 2022": "Pala and Rekik. Multigraph generator (MGN). PRIME-MICCAI, 2022.",
    "Vardi and Zhang, 2000": "Vardi and Zhang. The multivariate L1-median. PNAS, 2000.",
    "Vyas et al., 2024": "Vyas et al. SOAP, an optimiser. arXiv, 2024.",
    "Roth et al., 2022": "Roth et al. NVIDIA FLARE. arXiv, 2022.",
}


def methods_paragraph(result: Result) -> str:
    study = stored_study(result.settings)
    sites = result.sites.values()
    train, validation, test = (
        sum(site.count(group) for site in sites) for group in ("train", "validation", "test")
    )
    scale = (
        "a given scale" if result.settings["view_scale"] else "its mean over all training subjects"
    )
    atlas = f" of the {result.atlas} atlas" if result.atlas else ""
    sentences = [
        f"We estimated a connectional brain template from {train} {'synthetic ' * result.synthetic}"
        f"training subjects at {len(sites)} site(s), with {validation} more kept for validation "
        f"and {test} for testing. Each subject had {len(result.views)} network(s) "
        f"({', '.join(result.views)}) over {len(result.regions)} regions{atlas}, and each view "
        f"was divided by {scale}.",
        method_of(study).describe(result),
        "The consortium's template is the mean of the sites' templates, weighted by their counts.",
        "Centeredness is the mean Frobenius distance from a template to test subjects' networks."
        * bool(test),
        f"We used augfedcbt {result.versions['augfedcbt']} with seed {result.seed}, a plugin for "
        "NVIDIA FLARE (Roth et al., 2022).",
    ]
    return " ".join(filter(None, sentences))


def references(paragraph: str) -> list[str]:
    return [work for citation, work in REFERENCES.items() if citation in paragraph]
