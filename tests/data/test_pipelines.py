"""Matrices and series as other programs write them, and files that are variants of one scan."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.signal
from builders import random_networks
from hypothesis import given
from hypothesis import strategies as st
from nibabel.gifti import GiftiDataArray, GiftiImage

from augfedcbt import InputError, import_cohort

NAMES = ["Precentral_L", "Precentral_R", "Insula_L", "Insula_R", "Cuneus_L", "Cuneus_R"]
STACK = random_networks(3, 6, 2).astype(float)
SERIES = np.random.default_rng(0).normal(size=(3, 30, 6)).round(3)
R = np.array([np.corrcoef(series, rowvar=False) for series in SERIES])
EDGES = R * (1 - np.eye(6))
SIGNED = {"negatives": "keep"}


def at(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def lines(matrix, *labels):
    return "".join(
        "\t".join(map(str, [*row[1:], *row[0]])) + "\n" for row in zip(matrix, *labels, strict=True)
    )


def assert_networks(cohort, expected):
    np.testing.assert_allclose(cohort.networks.squeeze(), expected, rtol=1e-5, atol=1e-6)


def advice(error, option):
    """The value that a message gives for `option`, as a shell would pass it."""
    return shlex.split(re.search(rf"{option} ('[^']+'|[\w,-]+)", str(error.value))[1])[0]


def test_afnis_roi_statistics_are_time_series(tmp_path):
    header = "File\tSub-brick\t" + "\t".join(f"Mean_{n}\tNZcount_{n}" for n in range(1, 7))
    values = np.stack([SERIES[0], np.full((30, 6), 9)], axis=-1).reshape(30, 12)
    body = lines(values, ["rest.nii"] * 30, [f"{n}[?]" for n in range(30)])
    (tmp_path / "s1.1D").write_text(f"{header}\n{body}")
    assert_networks(
        import_cohort(tmp_path, time_series=True, **SIGNED).cohort, np.arctanh(EDGES[0])
    )


def test_afnis_netcc_gives_one_view(tmp_path):
    head = "# 6  # Number of network ROIs\n# 2  # Number of netcc matrices\n# WITH_ROI_LABELS\n"
    blocks = f"# CC\n{lines(R[0])}# FZ\n{lines(np.arctanh(EDGES[0]))}"
    (tmp_path / "s1.netcc").write_text(head + lines([NAMES, range(11, 17)]) + blocks)
    cohort = import_cohort(tmp_path, **SIGNED).cohort
    assert (cohort.regions, cohort.correlation) == (tuple(NAMES), "r")
    assert_networks(cohort, EDGES[0])
    assert_networks(import_cohort(tmp_path, variable="FZ", **SIGNED).cohort, np.arctanh(EDGES[0]))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, EDGES),
        ({"pattern": "ROICorrelation_{subject}.mat"}, EDGES),
        ({"pattern": "ROICorrelation_FisherZ_{subject}.txt"}, np.arctanh(EDGES)),
        ({"time_series": True}, np.arctanh(EDGES)),
    ],
)
def test_one_scan_in_several_forms_is_read_once(tmp_path, options, expected):
    for row in range(3):
        z = np.where(np.eye(6), np.inf, np.arctanh(EDGES[row]))
        forms = {"ROICorrelation": R[row], "ROICorrelation_FisherZ": z, "ROISignals": SERIES[row]}
        for form, values in forms.items():
            np.savetxt(tmp_path / f"{form}_Sub0{row}.txt", values, "%.7e")
            scipy.io.savemat(tmp_path / f"{form}_Sub0{row}.mat", {form: values})
    cohort = import_cohort(tmp_path, **SIGNED | options).cohort
    assert cohort.subjects == ("Sub00", "Sub01", "Sub02")
    assert_networks(cohort, expected)


def test_a_group_of_spoilt_files_is_no_other_form(tmp_path):
    for row in range(3):
        np.savetxt(tmp_path / f"control_{row}.txt", STACK[row, ..., 0])
        np.savetxt(tmp_path / f"patient_{row}.txt", STACK[row, :4, :, 1])
    with pytest.raises(InputError, match=r"patient_0\.txt has shape \(4, 6\)"):
        import_cohort(tmp_path, pattern="{subject}.txt")


@pytest.mark.parametrize("folder", ["{}/", ""])
@pytest.mark.parametrize("pattern", [None, "{subject}.dti.AAL.{view}.pass.connectogram.txt"])
def test_dsi_studio(tmp_path, folder, pattern):
    names = np.frombuffer("\n".join([*NAMES, ""]).encode(), np.uint8)
    for row, (column, view) in ((r, v) for r in range(3) for v in enumerate(["count", "fa"])):
        stem = at(tmp_path / f"{folder.format(f's{row}')}s{row}.dti.AAL.{view}.pass")
        matrix, sums = STACK[row, ..., column], list(range(70, 76))
        scipy.io.savemat(f"{stem}.connectivity.mat", {"connectivity": matrix, "name": names})
        top = lines([sums, NAMES], ["data"] * 2, ["data"] * 2)
        at(tmp_path / f"{stem}.connectogram.txt").write_text(top + lines(matrix, sums, NAMES))
        measures = "density\t0.9\n" + lines([NAMES, sums], ["network_measures", "degree"])
        at(tmp_path / f"{stem}.network_measures.txt").write_text(measures)
    cohort = import_cohort(tmp_path, pattern=pattern).cohort
    assert (cohort.subjects, cohort.views) == (("s0", "s1", "s2"), ("count", "fa"))
    assert (cohort.regions, cohort.mean_views) == (tuple(NAMES), ("fa",))
    assert_networks(cohort, STACK)


def test_an_edge_list_has_a_view_for_each_weight(tmp_path):
    rows, columns = np.triu_indices(6)
    body = lines(STACK[0, rows, columns], rows + 1.0, columns + 1)
    (tmp_path / "s1.tsv").write_text(f"source\ttarget\tfibers\tFA_mean\n{body}")
    cohort = import_cohort(tmp_path).cohort
    assert (cohort.views, cohort.mean_views) == (("fibers", "FA_mean"), ("FA_mean",))
    assert_networks(cohort, STACK[0])
    assert_networks(import_cohort(tmp_path, views="FA_mean").cohort, STACK[0, ..., 1])


@pytest.mark.parametrize("names", [list("abcdef"), [f"roi{n}" for n in range(1, 7)]])
def test_a_matrix_of_counts_is_no_edge_list(tmp_path, names):
    counts = (STACK[0, ..., 0] * 100).round()
    pd.DataFrame(counts, columns=names).to_csv(tmp_path / "s1.csv", index=False)
    assert_networks(import_cohort(tmp_path).cohort, counts)


@given(st.permutations(range(15)), st.sampled_from(["_", "-", "--", " to ", "."]))
def test_columns_that_name_edges_need_no_order(tmp_path_factory, order, joint):
    pairs = np.transpose(np.triu_indices(6, 1))[list(order)]
    table = pd.DataFrame({NAMES[a] + joint + NAMES[b]: STACK[:, a, b, 0] for a, b in pairs})
    path = tmp_path_factory.mktemp("t") / "t.csv"
    table.assign(sub_id=list("xyz"), age_years=[20, 30, 40]).to_csv(path, index=False)
    cohort = import_cohort(path).cohort
    assert (cohort.subjects, cohort.covariates) == (tuple("xyz"), {"age_years": ("20", "30", "40")})
    assert_networks(cohort.aligned(NAMES, cohort.views), STACK[..., 0])


def test_covariates_beside_numbered_edges_are_no_edges(tmp_path):
    table = pd.DataFrame(STACK[:, *np.triu_indices(6, 1), 0], list("xyz")).add_prefix("e")
    # With these six, the 21 numbers of a row would fill a triangle too.
    table.assign(**dict.fromkeys("abcdfg", 1)).to_csv(tmp_path / "t.csv", index_label="id")
    cohort = import_cohort(tmp_path, edge_order="upper").cohort
    assert list(cohort.covariates) == list("abcdfg")
    assert_networks(cohort, STACK[..., 0])


@pytest.mark.parametrize("triangle", [np.tril_indices(6), np.triu_indices(6)])
@pytest.mark.parametrize("order", [None, "lower", "upper"])
def test_a_vectors_diagonal_is_noticed(tmp_path, triangle, order):
    np.save(tmp_path / "v.npy", (EDGES + np.eye(6) / 2**0.5)[:, *triangle])
    with pytest.raises(InputError, match="6 regions with its diagonal") as error:
        import_cohort(tmp_path, edge_order=order, **SIGNED)
    cohort = import_cohort(tmp_path, edge_order=advice(error, "give --edge-order"), **SIGNED).cohort
    assert_networks(cohort, EDGES)


def test_micapipes_gifti(tmp_path):
    for row in range(3):
        name = f"sub-{row}/dwi/connectomes/sub-{row}_atlas-toy_full-connectome.shape.gii"
        array = GiftiDataArray(np.triu(STACK[row, ..., 0]).astype(np.float32))
        GiftiImage(darrays=[array]).to_filename(at(tmp_path / name))
    cohort = import_cohort(tmp_path).cohort
    assert (cohort.subjects[0], cohort.edges, cohort.atlas) == ("sub-0", "structural", "toy")
    assert_networks(cohort, STACK[..., 0])


@pytest.mark.parametrize("signal", [SERIES[0], (SERIES[0] * 1000).round()])
@pytest.mark.parametrize("form", ["%d", "%.18e"])
@pytest.mark.parametrize("axes", [None, "region,time"])
def test_label_codes_above_a_series_are_no_volume(tmp_path, signal, form, axes):
    codes = [2001, 2002, 2101, 2102, 2111, 2112]
    cells = np.vstack([[form % code for code in codes], signal.astype(str)])
    (tmp_path / "s1.tsv").write_text(lines(cells.T if axes else cells))
    cohort = import_cohort(tmp_path, time_series=True, axes=axes, **SIGNED).cohort
    assert cohort.regions == tuple(map(str, codes))
    assert cohort.covariates["SeriesLength"] == ("30",)
    assert_networks(cohort, np.arctanh(EDGES[0]))


AAL = 2001 + 100 * (np.arange(40) // 2) + np.arange(40) % 2
BOLD = scipy.signal.lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(40, 80))).T
MIXED = np.random.default_rng(0).permutation(AAL)


def import_series(folder, first, signal, form="%.18e"):
    np.savetxt(folder / "s1.txt", np.vstack([first, signal]), form)
    return import_cohort(folder, time_series=True, **SIGNED).cohort


@pytest.mark.parametrize(
    ("codes", "signal", "form"),
    [
        (AAL, BOLD, "%.18e"),
        (MIXED, BOLD, "%.3e"),
        (AAL, (5000 + 50 * BOLD).round(), "%.3e"),
        (AAL / 1000, BOLD.round(3), "%.3f"),
        (MIXED / 1000, BOLD, "%.6f"),
        (AAL[:3] / 1000, BOLD[:, :3], "%.18e"),
        (np.float32(MIXED / 1000), BOLD, "%.18e"),
    ],
)
def test_label_codes_saved_as_floats_name_the_regions(tmp_path, codes, signal, form):
    cohort = import_series(tmp_path, codes, signal, form)
    assert cohort.regions == tuple(f"{code:g}" for code in codes)
    assert cohort.covariates["SeriesLength"] == ("80",)
    z = np.arctanh(np.corrcoef(signal.T) * (1 - np.eye(len(codes))))
    np.testing.assert_allclose(cohort.networks[0, ..., 0], z, atol=1e-3)


@pytest.mark.parametrize(
    ("codes", "signal", "form"),
    [
        (11101 + np.arange(40), BOLD, "%.3e"),
        (MIXED, 2500 + 20 * BOLD, "%.3e"),
        (MIXED / 1000, 500 + BOLD, "%.3f"),
    ],
)
def test_doubtful_or_rounded_label_codes_stop_the_import(tmp_path, codes, signal, form):
    with pytest.raises(InputError, match=r"s1\.txt.*label codes.*Delete them"):
        import_series(tmp_path, codes, signal, form)
    assert len(import_series(tmp_path, signal[0], signal[1:], form).regions) == 40


@pytest.mark.parametrize("form", ["%.18e", "%.3e", "%.3f", "%g", "%d"])
@pytest.mark.parametrize("first", ["usual", "brighter", "zero"])
def test_a_true_first_volume_is_kept(tmp_path, form, first):
    signal = MIXED + 10 * BOLD
    volume = signal[0] * {"usual": 1, "brighter": 1.2, "zero": 0}[first]
    cohort = import_series(tmp_path, volume, signal[1:], form)
    assert (cohort.regions[0], cohort.covariates["SeriesLength"]) == ("region_1", ("80",))


def test_a_volume_is_kept_where_only_the_values_below_1000_have_decimals(tmp_path):
    signal = np.column_stack([999 + BOLD[:, 0], MIXED[1:] + 10 * BOLD[:, 1:]])
    cohort = import_series(tmp_path, signal[0].round(), signal[1:], "%.3e")
    assert cohort.covariates["SeriesLength"] == ("80",)


def test_label_codes_beside_series_along_the_rows_do_not_hide_that(tmp_path):
    np.savetxt(tmp_path / "s1.txt", np.vstack([AAL, BOLD]).T)
    with pytest.raises(InputError, match="each row were a region"):
        import_cohort(tmp_path, time_series=True, **SIGNED)


@pytest.mark.parametrize("header", [False, ["Time (s)", *NAMES]])
def test_a_column_of_seconds_is_no_region(tmp_path, header):
    table = pd.DataFrame(np.column_stack([np.arange(30) * 0.72, SERIES[0]]))
    table.to_csv(tmp_path / "s1.csv", index=False, header=header)
    cohort = import_cohort(tmp_path, time_series=True, **SIGNED).cohort
    assert cohort.regions[0] == (NAMES[0] if header else "region_1")
    assert_networks(cohort, np.arctanh(EDGES[0]))


def test_a_pattern_prevails_over_the_name_inside_a_file(tmp_path):
    for row in range(3):
        scipy.io.savemat(tmp_path / f"s{row}.mat", {"W": STACK[row, ..., 0], "subject": "T1"})
    assert import_cohort(tmp_path, pattern="{subject}.mat").cohort.subjects == ("s0", "s1", "s2")


def test_series_along_the_rows_are_noticed(tmp_path):
    smooth = scipy.signal.lfilter([1], [1, -0.85], np.random.default_rng(0).normal(size=(20, 90)))
    np.savetxt(tmp_path / "s1.txt", smooth)
    with pytest.raises(InputError, match="each row were a region") as error:
        import_cohort(tmp_path, time_series=True, **SIGNED)
    cohort = import_cohort(
        tmp_path, time_series=True, axes=advice(error, "--axes"), **SIGNED
    ).cohort
    assert_networks(cohort, np.arctanh(np.corrcoef(smooth) * (1 - np.eye(20))))


def test_short_series_are_named_with_a_condition_that_leaves_them_out(tmp_path):
    for row, length in enumerate([30, 9, 28]):
        np.savetxt(tmp_path / f"s{row}.txt", SERIES[row, :length])
    notes = " ".join(import_cohort(tmp_path, time_series=True, **SIGNED).notes)
    assert "1 scan(s) have 9 to 9 volumes, against 28 or more" in notes
    where = re.search(r"--where '(.+?)'", notes)[1]
    kept = import_cohort(tmp_path, time_series=True, where=where, **SIGNED).cohort
    assert kept.subjects == ("s0", "s2")


def bids(folder, variants):
    """The first of `variants` holds R, and the others other values."""
    for row in range(3):
        for number, variant in enumerate(variants):
            name = f"sub-{row}/func/sub-{row}_task-rest{variant}_relmat.tsv"
            np.savetxt(at(folder / name), R[row] ** (number + 1))


@pytest.mark.parametrize(
    "variants",
    [["", "_dir-AP_run-01", "_dir-PA_run-01"], ["", "_run-1"], ["", "_desc-26volumes"]],
)
def test_parts_of_a_scan_give_way_to_the_whole(tmp_path, variants):
    bids(tmp_path, variants)
    assert_networks(import_cohort(tmp_path, **SIGNED).cohort, EDGES)


def test_directions_without_a_whole_are_scans_of_one_person(tmp_path):
    bids(tmp_path, ["_dir-AP", "_dir-PA"])
    cohort = import_cohort(tmp_path, **SIGNED).cohort
    assert (len(cohort), len(cohort.views)) == (6, 1)
    assert_networks(cohort.select(cohort.first_scans()), EDGES)


@pytest.mark.parametrize(
    "variants", [["_desc-600volumes", "_desc-300volumes"], ["_space-fsLR", "_space-MNI"]]
)
def test_other_variants_are_asked_about(tmp_path, variants):
    bids(tmp_path, variants)
    with pytest.raises(InputError, match="several variants") as error:
        import_cohort(tmp_path, **SIGNED)
    cohort = import_cohort(tmp_path, pattern=advice(error, "--pattern"), **SIGNED).cohort
    assert cohort.subjects == ("sub-0", "sub-1", "sub-2")
    assert_networks(cohort, EDGES)


def test_qsirecons_root_and_a_second_pipeline_in_it(tmp_path):
    bids(tmp_path / "derivatives" / "qsirecon-A", [""])
    assert_networks(import_cohort(tmp_path, **SIGNED).cohort, EDGES)
    bids(tmp_path / "derivatives" / "qsirecon-B", [""])
    with pytest.raises(InputError, match=r"qsirecon-A.*qsirecon-B\. Import one"):
        import_cohort(tmp_path, **SIGNED)


def test_conns_stack_beside_its_subjects(tmp_path):
    names = {key: np.array(NAMES, object) for key in ("names", "names2")}
    files = {f"Subject00{row}_": np.arctanh(EDGES[row]) for row in range(3)}
    for name, z in (files | {"": np.stack(list(files.values()), axis=-1)}).items():
        scipy.io.savemat(tmp_path / f"resultsROI_{name}Condition001.mat", {"Z": z} | names)
    cohort = import_cohort(tmp_path, **SIGNED).cohort
    assert cohort.correlation == "z"
    assert_networks(cohort, np.arctanh(EDGES))


def test_a_workbook_of_several_matrices_asks_for_the_sheet(tmp_path):
    with pd.ExcelWriter(tmp_path / "s1.xlsx") as book:
        pd.DataFrame({"Read me": ["Two scans"]}).to_excel(book, sheet_name="notes", index=False)
        for row, name in enumerate(["first", "second"]):
            pd.DataFrame(STACK[row, ..., 0], NAMES, NAMES).to_excel(book, sheet_name=name)
    with pytest.raises(InputError, match=r"sheets first, second.*--variable"):
        import_cohort(tmp_path)
    assert_networks(import_cohort(tmp_path, variable="second").cohort, STACK[1, ..., 0])


def test_a_region_that_correlates_with_nothing_is_missing(tmp_path):
    np.savetxt(tmp_path / "s1.txt", R[0])
    np.savetxt(tmp_path / "s2.txt", np.pad(R[1, 1:, 1:], (1, 0)))
    networks = import_cohort(tmp_path, **SIGNED).cohort.networks
    np.testing.assert_array_equal(np.isnan(networks[..., 0]).sum(axis=1), [[0] * 6, [5, *[1] * 5]])


def test_the_medial_wall_and_a_misspelt_exclusion(tmp_path):
    names = ["ctx-lh-unknown", *NAMES[1:]]
    pd.DataFrame(STACK[0, ..., 0], names, names).to_csv(tmp_path / "s1.csv")
    assert import_cohort(tmp_path, exclude_regions="Cuneus").cohort.regions == tuple(NAMES[1:4])
    with pytest.raises(InputError, match=r"no Cuneous_L\. Is it Cuneus_L"):
        import_cohort(tmp_path, exclude_regions="Cuneous_L")
