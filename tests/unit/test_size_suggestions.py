"""What `size` suggests, and which rows it names, for reports whose bytes are given."""

import pytest

from ortbuild.cli.size_tables import blocks, next_steps
from ortbuild.recipe.kernels import RequiredOperator
from ortbuild.size.attribute import Place
from ortbuild.size.report import SizeReport, compare, ranked
from ortbuild.size.suggestions import suggestions
from tests.archives import make_record

PLACES = {
    Place("cpu provider", "Conv"): 3_000_000,
    Place("mlas", "Conv"): 1_000_000,
    Place("mlas"): 500_000,
    Place("onnx"): 2_000_000,
    Place("optimizer"): 700_000,
    Place("core"): 1_000_000,
    Place("C++ runtime"): 800_000,
}
ALL = {"reduced", "minimal", "lto", "no-exceptions"}
WASM = {"platform": "wasm", "arch": "wasm32"}


def report_of(places=PLACES, sections=None, *, bare=False, **record):
    total = sum(places.values())
    listed = ranked(sections or {".text": total - 123_456, ".gcc_except_table": 123_456})
    return SizeReport(
        "file", None if bare else make_record(**record), None, total, {}, {}, listed, places, None
    )


def savings(report):
    return {each.name: each.estimated_saving for each in suggestions(report)}


def test_savings_follow_from_the_report_and_the_largest_is_first():
    assert list(savings(report_of()).items()) == [
        ("reduced", 4_800_000),
        ("minimal", 3_000_000),
        ("lto", 490_000),
        ("no-exceptions", 120_000),
    ]
    grown = savings(report_of(PLACES | {Place("optimizer"): 1_700_000}))
    assert (grown["reduced"], grown["minimal"], grown["lto"]) == (4_800_000, 4_000_000, 550_000)


@pytest.mark.parametrize(("ep", "reduced"), [("xnnpack", 3_600_000), ("cuda", 5_400_000)])
def test_reducing_cuts_only_a_reducible_provider_and_then_no_definitions(ep, reduced):
    found = savings(report_of(PLACES | {Place(ep, "Conv"): 2_000_000}, eps=(ep, "cpu")))
    assert (found["reduced"], found[f"no-{ep}"]) == (reduced, 2_000_000)


@pytest.mark.parametrize(
    ("record", "names"),
    [
        ({"features": ("lto", "reduced")}, {"minimal", "no-exceptions"}),
        ({"features": tuple(ALL)}, set()),
        ({"features": tuple(ALL), "operators": (RequiredOperator("", "*"),)}, {"reduced"}),
        ({"platform": "macos", "arch": "universal"}, ALL),
        ({"platform": "macos", "features": ("static",)}, ALL - {"lto"}),
        ({"platform": "macos", "eps": ("coreml", "cpu")}, ALL - {"no-exceptions"} | {"no-coreml"}),
        ({"eps": ("tensorrt", "cuda", "cpu")}, {"reduced", "lto", "no-tensorrt"}),
        (WASM, ALL | {"no-exception-catching"}),
        (WASM | {"features": ("no-exceptions",)}, ALL - {"no-exceptions"}),
        (
            WASM | {"features": ("full-exception-catching",)},
            ALL - {"no-exceptions"} | {"no-full-exception-catching"},
        ),
        (
            WASM | {"version": "1.24.0", "eps": ("webgpu", "cpu"), "features": ("jspi",)},
            ALL - {"no-exceptions"},
        ),
        ({"platform": "plan9"}, set()),
        ({"eps": ("later", "cpu")}, set()),
        ({"version": "trunk"}, set()),
        ({"own_rows": {"eps": {"npu": {"later": True}}}}, set()),
    ],
)
def test_only_what_the_build_lacks_and_can_have_is_offered(record, names):
    assert set(savings(report_of(**record))) == names


def test_a_saving_that_the_report_cannot_tell_is_unknown():
    stripped = report_of({Place(): 1_000_000}, {".text": 1_000_000})
    assert savings(stripped) == dict.fromkeys(ALL) | {"lto": 60_000}
    assert next_steps(stripped)[1][-1][1:] == ["unknown", ""]
    assert savings(report_of(features=("static",))) == dict.fromkeys(ALL)


def test_a_bare_file_is_only_told_to_strip_what_it_does_not_need():
    sections = {".text": 9000, ".symtab": 200, ".strtab": 100, ".debug_info": 4000}
    assert savings(report_of(sections=sections | {".dynsym": 24}, bare=True)) == {"strip": 4300}
    assert savings(report_of(sections=sections, bare=True)) == {"strip": 4000}
    assert savings(report_of(bare=True)) == {}


def test_a_comparison_names_what_is_left_after_what_went():
    left = {Place("core"): 6000, Place("optimizer"): 3000, Place("json"): 600, Place("date"): 400}
    new = report_of(left)
    old = report_of(left | {Place("onnx"): 900, Place("re2"): 800, Place("Eigen"): 700})
    tables = (block for block in blocks(new, old, compare(new, old), [], 2) if block[0][0] == "Component")
    assert next(tables)[1:] == [
        ["onnx", "0", "0.0%", "-900"],
        ["re2", "0", "0.0%", "-800"],
        ["core", "6,000", "60.0%", "0"],
        ["optimizer", "3,000", "30.0%", "0"],
        ["3 more", "1,000", "10.0%", "-700"],
    ]
