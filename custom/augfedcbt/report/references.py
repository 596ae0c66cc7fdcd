"""The works that a methods paragraph may cite, as a list and as BibTeX."""

import re
from typing import NamedTuple

from augfedcbt.report.wording import listed

_VENUE_FIELDS = {"article": "journal", "inproceedings": "booktitle", "misc": "howpublished"}


class Work(NamedTuple):
    """`authors` are "Surname, Initials", parted by " and "; the last may be "others"."""

    authors: str
    year: int
    title: str
    venue: str
    kind: str = "article"

    @property
    def surnames(self) -> list[str]:
        return [author.split(",")[0] for author in self.authors.split(" and ")]

    @property
    def citation(self) -> str:
        """As it stands in the text: `Holm, 1979`, or `Chen et al., 2024`."""
        first, *others = self.surnames
        many = len(others) > 1 or others == ["others"]
        return f"{f'{first} et al.' if many else listed(self.surnames)}, {self.year}"

    @property
    def line(self) -> str:
        """As it stands in a list of references."""
        authors = ", ".join(self.authors.replace(",", "").split(" and "))
        return f"{authors.replace('others', 'et al.')} ({self.year}). {self.title}. {self.venue}."

    @property
    def bibtex(self) -> str:
        fields = {
            "author": self.authors,
            "title": f"{{{self.title}}}",
            _VENUE_FIELDS[self.kind]: self.venue,
            "year": self.year,
        }
        body = "".join(f"  {name} = {{{value}}},\n" for name, value in fields.items())
        return f"@{self.kind}{{{self.surnames[0].lower()}{self.year},\n{body}}}\n"


def cited(text: str) -> list[Work]:
    """The works that `text` cites, in the order of a list of references."""
    return sorted(work for work in WORKS if re.search(rf"\b{re.escape(work.citation)}", text))


_TALK = "inproceedings"
# fmt: off
WORKS = (
    Work("Bayram, H. C. and Rekik, I.", 2021,
         "A federated multigraph integration approach for connectional brain template learning",
         "MICCAI workshops", _TALK),
    Work("Benjamini, Y. and Hochberg, Y.", 1995,
         "Controlling the false discovery rate: a practical and powerful approach to multiple "
         "testing", "Journal of the Royal Statistical Society, Series B"),
    Work("Bonawitz, K. and others", 2017,
         "Practical secure aggregation for privacy-preserving machine learning",
         "ACM Conference on Computer and Communications Security", _TALK),
    Work("Chen, A. A. and others", 2022,
         "Privacy-preserving harmonization via distributed ComBat", "NeuroImage"),
    Work("Chen and Wang and Ali and Rekik", 2024,
         "AugFedCBT", "Organization for Human Brain Mapping", "misc"),
    Work("DerSimonian, R. and Laird, N.", 1986,
         "Meta-analysis in clinical trials", "Controlled Clinical Trials"),
    Work("Desikan, R. S. and others", 2006,
         "An automated labeling system for subdividing the human cerebral cortex on MRI scans into "
         "gyral based regions of interest", "NeuroImage"),
    Work("Destrieux, C. and Fischl, B. and Dale, A. and Halgren, E.", 2010,
         "Automatic parcellation of human cortical gyri and sulci using standard anatomical "
         "nomenclature", "NeuroImage"),
    Work("Fortin, J.-P. and others", 2018,
         "Harmonization of cortical thickness measurements across scanners and sites",
         "NeuroImage"),
    Work("Gurbuz, M. B. and Rekik, I.", 2020,
         "Deep Graph Normalizer: a geometric deep learning approach for estimating connectional "
         "brain templates", "MICCAI", _TALK),
    Work("Gurbuz, M. B. and Rekik, I.", 2021,
         "MGN-Net: a multi-view graph normalizer for integrating heterogeneous biological network "
         "populations", "Medical Image Analysis"),
    Work("Higgins, J. P. T. and Thompson, S. G.", 2002,
         "Quantifying heterogeneity in a meta-analysis", "Statistics in Medicine"),
    Work("Holm, S.", 1979,
         "A simple sequentially rejective multiple test procedure",
         "Scandinavian Journal of Statistics"),
    Work("Johnson, W. E. and Li, C. and Rabinovic, A.", 2007,
         "Adjusting batch effects in microarray expression data using empirical Bayes methods",
         "Biostatistics"),
    Work("Klein, A. and Tourville, J.", 2012,
         "101 labeled brain images and a consistent human cortical labeling protocol",
         "Frontiers in Neuroscience"),
    Work("Li, T. and others", 2020,
         "Federated optimization in heterogeneous networks", "Machine Learning and Systems", _TALK),
    Work("Pala, F. and Rekik, I.", 2022,
         "Predicting brain multigraph population from a single graph template for boosting "
         "one-shot classification", "PRIME-MICCAI", _TALK),
    Work("Roth, H. R. and others", 2022,
         "NVIDIA FLARE: federated learning from simulation to real-world", "arXiv", "misc"),
    Work("Vardi, Y. and Zhang, C.-H.", 2000,
         "The multivariate L1-median and associated data depth",
         "Proceedings of the National Academy of Sciences"),
    Work("Vyas, N. and others", 2024,
         "SOAP: improving and stabilizing Shampoo using Adam", "arXiv", "misc"),
)
# fmt: on
