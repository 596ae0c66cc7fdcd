import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from augfedcbt import InputError, import_cohort

THICKNESS = """\
lh.aparc.thickness,lh_bankssts_thickness,lh_cuneus_thickness,lh_MeanThickness_thickness,lh_insula_thickness,eTIV
007,2.5,1.75,2.4,3.125,1500000.5
s2,2.25,2.0,2.3,3.0,1400000
"""
PEOPLE = "age,participant_id,group,site\n30,s2,control,St. Mary/2\n31,007,Patient,B\n9,s9,other,B\n"


def read(folder, files, **options):
    for name, text in files.items():
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    if "people.csv" in files:
        options["participants"] = folder / "people.csv"
    return import_cohort(folder, **options)


def as_view(view, text=THICKNESS):
    return text.replace("thickness", view)


def assert_clean(cohort):
    assert [subject.lower() for subject in cohort.subjects] == ["007", "s2"]
    assert cohort.regions == ("lh_bankssts", "lh_cuneus", "lh_insula")
    np.testing.assert_array_equal(cohort.networks[:, 0, :, 0], [[0, 0.75, 0.625], [0, 0.25, 0.75]])


def transposed(text):
    return "\n".join(map(",".join, zip(*(line.split(",") for line in text.split()), strict=True)))


def with_decimal_commas(text):
    header, body = text.replace(",", ";").split("\n", 1)
    return f"{header}\n{body.replace('.', ',')}"


@pytest.mark.parametrize(
    "save",
    [
        str,
        str.upper,
        transposed,
        with_decimal_commas,
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", "   "),
        lambda text: text.replace(",", ", "),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(",", "\t").encode("utf-16"),
        lambda text: f"€ für Müller\n{text}".encode("cp1252"),
        lambda text: "Thickness, all subjects\n\n" + text.replace("\n", ",,\n,,,,,\n"),
        lambda text: "sep=;\n" + with_decimal_commas(text),
        lambda text: "".join(f",{line}\n" for line in text.split()),
        lambda text: text + "Mean,2.375,1.875,2.35,3.06,1\n",
        lambda text: text + text,
        lambda text: text.replace("lh_", "").replace("_thickness", ""),
        lambda text: (
            as_view("thickavg").replace("lh.aparc.thickavg", "SubjID").replace("lh_", "L_")
        ),
    ],
)
def test_a_table_as_users_save_it(tmp_path, save):
    assert_clean(read(tmp_path, {"table.dat": save(THICKNESS)}).cohort)


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet()
    header, *rows = (line.split(",") for line in THICKNESS.split())
    for row in [["Title"], [], header, *([name, *map(float, rest)] for name, *rest in rows)]:
        sheet.append(row)
    book.save(tmp_path / "table.xlsx")
    assert_clean(import_cohort(tmp_path / "table.xlsx").cohort)


@given(st.permutations(range(6)), st.permutations([1, 2]))
def test_subjects_and_regions_are_joined_by_name(tmp_path_factory, columns, rows):
    grid = np.array([line.split(",") for line in as_view("area").split()])
    grid[0, 0] = "Subject"
    shuffled = "\n".join(map(",".join, grid[np.ix_([0, *rows], columns)]))
    cohort = read(tmp_path_factory.mktemp("t"), {"a.csv": THICKNESS, "b.csv": shuffled}).cohort
    assert cohort.views == ("thickness", "area")
    np.testing.assert_array_equal(cohort.networks[..., 0], cohort.networks[..., 1])


def test_tables_pasted_side_by_side_keep_their_own_identifiers(tmp_path):
    header, first, second = THICKNESS.replace("lh", "rh").split()
    wide = map(",".join, zip(THICKNESS.split(), [header, second, first], strict=True))
    networks = read(tmp_path, {"wide.csv": "\n".join(wide)}).cohort.networks
    np.testing.assert_array_equal(networks[:, :3, :3], networks[:, 3:, 3:])


@pytest.mark.parametrize("gap", ["0", "0.0", "NA", "", "n/a", "-999", "inf"])
def test_a_missing_region_excludes_its_subject(tmp_path, gap):
    imported = read(tmp_path, {"t.csv": THICKNESS.replace("1.75", gap)})
    assert imported.cohort.subjects == ("s2",)
    assert any("Excluded 1" in note and "007 (lh_cuneus" in note for note in imported.notes)


def test_a_zero_is_true_only_in_a_region_that_exists(tmp_path):
    folding = {"f.csv": as_view("foldind").replace("1.75", "0")}
    assert len(read(tmp_path, folding | {"t.csv": THICKNESS}, views="foldind").cohort) == 2
    assert (
        len(read(tmp_path, {"t.csv": THICKNESS.replace("1.75", "0")}, views="foldind").cohort) == 1
    )


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (THICKNESS[:-18], {}, "line 3 has 3 cell.*truncated"),
        (THICKNESS.replace("1.75", "1.7x"), {}, "line 2: '1.7x' is not a number"),
        (THICKNESS + "s2,1,2,3,4,5\n", {}, "Duplicate subjects.*s2"),
        (THICKNESS.replace("s2", ""), {}, "line 3 has no identifier"),
        (b"\xd0\xcf\x11\xe0\0\0", {}, "not text in UTF-8"),
        ("id;lh_cuneus_area;lh_insula_area\ns1;987;2.811\n", {}, "thousands"),
        ('id,lh_cuneus_area,lh_insula_area\ns1,"1,987","2,811"\n', {}, "thousands"),
        (THICKNESS, {"views": "volume"}, "lacks volume: lh has thickness"),
        (THICKNESS, {"hemi": "both"}, "only lh"),
        (THICKNESS, {"atlas": "a2009s"}, "has Desikan-Killiany"),
        ("name,age\nx,y\n", {}, "nothing to import"),
    ],
)
def test_a_fault_names_its_cause_and_writes_nothing(tmp_path, text, options, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, {"t.csv": text}, out=tmp_path / "out.npz", **options)
    assert not (tmp_path / "out.npz").exists()


def test_filtering_and_splitting(tmp_path):
    files = {"t.csv": THICKNESS, "people.csv": PEOPLE}
    assert read(tmp_path, files, where="GROUP=patient").cohort.subjects == ("007",)
    assert read(tmp_path, files, where=["age=30.0", "age=31"]).cohort.sites == ("B", "St_Mary_2")
    read(tmp_path, files, split_by="site", out=tmp_path / "sites")
    assert sorted(p.name for p in (tmp_path / "sites").iterdir()) == ["B.npz", "St_Mary_2.npz"]
    with pytest.raises(InputError, match=r"matches nobody.*control \(1\), Patient \(1\)\.$"):
        read(tmp_path, files, where="group=other")
    with pytest.raises(InputError, match="duplicate rows with different group for s2"):
        read(tmp_path, files | {"people.csv": PEOPLE + "30,s2,x,St. Mary/2"}, where="group=x")


def test_identifiers_that_differ_can_be_mapped(tmp_path):
    files = {"t.csv": THICKNESS, "people.csv": "SUB_ID,group\n7,a\n2,b\n", "map.txt": "007 7\ns2 2"}
    with pytest.raises(InputError, match=r"has 007, s2;.*has 7, 2\..*--id-pattern.*--id-map"):
        read(tmp_path, files, where="group=a")
    for mapping in ({"id_pattern": r"0*(\d+)$"}, {"id_map": tmp_path / "map.txt"}):
        assert read(tmp_path, files, where="group=a", **mapping).cohort.subjects == ("007",)
