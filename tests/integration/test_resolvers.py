"""The Python and JavaScript resolvers, on one set of seeded cases."""

import itertools
import json
import random
import subprocess
from datetime import UTC, datetime
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from ortbuild.archive.wasm import WEB
from ortbuild.recipe.devices import parse_devices
from ortbuild.release import trust
from ortbuild.release.file import parse_manifest
from ortbuild.release.model import HostApi
from ortbuild.release.resolve import Query, resolve
from ortbuild.util.errors import OrtbuildError
from tests.releases import Key
from tests.web import needs_node

NOW = datetime(2030, 1, 1, tzinfo=UTC)
COMMIT = "ab" * 20
# Each in order.
VERSIONS = {
    "numeric": ["1", "1.0.1", "1.2", "1.10", "2", "3"],
    "firefox": [
        "140",
        "140.0a1",
        "140.0b3",
        "140.0b10",
        "140.0.2",
        "140.3.0esr",
        "141",
        "141.0a1",
        "141.0b1",
        "141.0rc1",
        "143",
        "166.1.0esr",
    ],
    "semver": [
        "1",
        "1.0.0-1",
        "1.0.0-alpha",
        "1.0.0-alpha.2",
        "1.0.0-alpha.10",
        "1.0.0-alpha.x",
        "1.0.0-rc.1",
        "1.2.3+b5",
        "2",
    ],
    "pep440": [
        "1",
        "1.0.dev1",
        "1.0a1.dev2",
        "1.0a1",
        "1.0b2.post1",
        "1.0rc1",
        "1.0+a",
        "1.0+2",
        "1.0.post1.dev1",
        "1.0-1",
        "2",
        "1!0.5",
    ],
}
OTHER_SPELLINGS = ["v1.0", "1.0.0", "141.0", "1.0-RC.1", "1.0.0b3", "2.0.0-", "x", ""]


def make_case(rng):
    """A manifest and a query, most of whose entries nearly match."""
    scheme = rng.choice(sorted(VERSIONS))
    versions = VERSIONS[scheme]

    def rarely(*values):
        return rng.choice(values) if rng.random() < 0.15 else None

    def span():
        low, high = sorted(rng.sample(range(len(versions)), 2))
        return rng.choice(
            ["*", "*", f">={versions[low]}", f"<{versions[high]}", f">={versions[low]},<{versions[high]}"]
        )

    def without_none(values):
        return {name: value for name, value in values.items() if value is not None}

    def entry():
        features = rarely(["simd"], ["minimal"], ["simd", "threads"], ["reduced"])
        requires = {
            "platform": rarely("macos") or "linux",
            "arch": rarely("aarch64", "universal") or "x86_64",
            "linkage": rarely("static") or "shared",
            "features": features,
            "model_set": rng.choice([None, "speech"]) if features == ["reduced"] else None,
            "glibc": rarely("2.17", "2.34"),
            "os": rarely("13.3", "14"),
            "cpu": rarely({"x86_64": ["avx", "avx2"]}, {"x86_64": ["avx"]}, {"aarch64": ["lse"]}),
            "driver": rarely("525", "580"),
            "cuda_arches": rarely(["80"], ["75", "90+ptx"], ["86", "120"], ["75+ptx"]),
            "libraries": rarely(["libcudnn.so.9"]),
            "companions": rarely({"t.js": ">=3,<4"}, {"t.js": "<3"}),
            "later": rarely(None, None, 1),
            "devices": rarely(["gpu"], ["gpu:nvidia", "npu"]),
        }
        if is_add_on := rng.random() < 0.25:
            requires |= {"linkage": "plugin", "runtime": rng.choice(["*", ">=1,<2", ">=1.5"])}
        facts = {
            "url": "a é",
            "sha256": "0" * 64,
            "size": 1,
            "unpacked_size": 1,
            "library": "a",
            "version": rarely("2") or "1",
        }
        return facts | without_none(
            {
                "host": rarely("other") or "app",
                "versions": span(),
                "requires": without_none(requires),
                "id": f"{rng.randrange(20):064x}",
                "ptx_driver": rng.choice([None, "550", "570"]),
                "variant": rng.choice("vw"),
                "added": rng.choice([None, "2029-01-01T00:00:00.000000Z"]),
                "eps": rng.choice([[], [], ["cuda"], ["xnnpack"], ["cuda", "xnnpack"]])
                + ["cpu"] * (not is_add_on),
                "features": [
                    *(features or []),
                    *(rarely(["lto"], ["no-exceptions"], ["custom-ops"], ["static-crt"]) or []),
                ],
                "api_version": rng.randint(20, 23),
                "snapshot": rng.random() < 0.3,
                "commit": rng.choice([None, COMMIT]),
            }
        )

    rows = [
        without_none({"versions": span(), "api_version": rng.randint(19, 22), "commit": rarely(COMMIT)})
        for _ in range(2)
    ]
    signed = {
        "format": 1,
        "name": "app",
        "serial": 1,
        "expires": rarely("2030-01-01T00:00:00Z", "2030-01-01T00:00:01Z", None),
        "hosts": {"app": {"scheme": scheme, "api": rows}, "other": {"scheme": scheme}},
        "entries": [entry() for _ in range(16)],
        "revoked": [{"id": f"{rng.randrange(20):064x}", "reason": 'é "\u2028\n\U0001f642'}],
    }
    query = {
        "host": "app",
        "version": rarely(*OTHER_SPELLINGS) or rng.choice(versions),
        "platform": "linux",
        "arch": "x86_64",
        "eps": rng.choice([[], ["cuda"], ["xnnpack", "cuda"], ["cuda", "cpu", "xnnpack"]]),
        "features": rng.choice(
            [[], ["simd"], ["simd", "threads", "lto"], ["minimal"], ["static"], ["reduced"]]
        )
        + (rarely(["custom-ops"], ["no-exceptions"], ["simulator"]) or []),
        "modelSet": rng.choice([None, "speech"]),
        "api": rarely(21, 22),
        "glibc": rarely("0") or rng.choice([None, "2.28"]),
        "cpu": rng.choice([None, [], ["avx"], ["avx", "avx2"]]),
        "os": rng.choice([None, "13.3.0"]),
        "driver": rng.choice([None, "550.54.14"]),
        "cudaArch": rng.choice([None, 75, 86, 100]),
        "libraries": rng.choice([None, ["LIBCUDNN.so.9"], ["x"]]),
        "devices": rng.choice([None, [], ["gpu:amd"], ["npu:intel"]]),
        "companions": rng.choice([{}, {"t.js": "3.0.0-alpha.1"}]),
    }
    return {
        "manifest": {"signatures": [], "signed": signed},
        "query": without_none(query),
        "now": NOW.isoformat(),
    }


def in_python(case):
    query = dict(case["query"])
    query["api"] = query.get("api") and HostApi(versions="*", api_version=query["api"])
    query["cuda_arch"] = query.pop("cudaArch", None)
    query["cpu"] = frozenset(query["cpu"]) if "cpu" in query else None
    query["devices"] = parse_devices(query["devices"]) if "devices" in query else None
    query["model_set"] = query.pop("modelSet", None)
    manifest = parse_manifest(json.dumps(case["manifest"]).encode(), "")
    if "keys" in case:
        trust.verify(manifest, trust.load_public_keys(case["keys"]), "")
    return resolve(manifest.signed, Query(**query), NOW)


def answer(case):
    try:
        found = in_python(case)
    except OrtbuildError as error:
        return error.problems[0].code
    artifacts, add_ons = ([entry.id for entry in each] for each in (found.artifacts, found.add_ons))
    return [artifacts, [[each.entry.id, each.code] for each in found.rejected], add_ons]


@needs_node
def test_the_two_resolvers_agree(tmp_path):
    key, other, rng = Key(tmp_path), Key(tmp_path, "other"), random.Random(0)
    cases = [make_case(rng) for _ in range(1800)]
    for at, case in enumerate(cases[:30]):
        case["keys"] = [other.public.read_text() * (at % 2) + key.public.read_text()]
        manifest = trust.sign(
            parse_manifest(json.dumps(case["manifest"]).encode(), ""), [key.key] * bool(at % 10)
        )
        case["manifest"] = manifest.model_dump(exclude_unset=True)
        case["manifest"]["signed"]["serial"] += at % 10 == 1
    command = ["node", Path(__file__).with_name("resolve_cases.mjs"), (WEB / "resolve.mjs").as_uri()]
    from_js = json.loads(subprocess.check_output(command, input=json.dumps(cases).encode(), timeout=120))
    from_python = list(map(answer, cases))
    assert [(case["query"], a, b) for case, a, b in zip(cases, from_python, from_js, strict=True) if a != b][
        :1
    ] == []
    codes = {
        code
        for each in from_python
        for code in ([each] if isinstance(each, str) else [c for _, c in each[1]])
    }
    assert codes == {
        *[
            "versions",
            "revoked",
            "platform",
            "arch",
            "unknown-requirement",
            "linkage",
            "features",
            "glibc",
            "os",
            "driver",
            "cpu",
            "cuda-arch",
            "ptx-driver",
            "devices",
            "runtime",
        ],
        *[
            "missing-feature",
            "model-set",
            "libraries",
            "companion",
            "api",
            "eps",
            "bad-version",
            "expired-manifest",
            "missing-signature",
            "bad-signature",
        ],
    }
    assert sum(isinstance(each, list) and len(each[0]) > 1 for each in from_python) > 300
    assert sum(isinstance(each, list) and bool(each[2]) for each in from_python) > 10


@needs_node
def test_both_read_every_spelling_of_a_firefox_version_alike():
    numbers = ["141", "141.0", "141.0.0", "141.1", "141.0.1", "141.0.0.1", "166.1.0", "2.0.0.20", "\u0663.0"]
    stages = ["", "a1", "a2", "a3", "b0", "b3", "B10", "rc", "rc1", "esr", "b3esr"]
    spellings = map("".join, itertools.product(numbers, stages, ["", "-", "build2", "-build2"]))
    bounds = ["2.0.0.1", "141", "141.0a2", "141.0b3", "141.0b4", "141.0rc2", "141.0.1", "141.1", "166.0esr"]
    case = make_case(random.Random(0))
    entry = case["manifest"]["signed"]["entries"][0] | {"host": "app"}
    entries = [entry | {"id": f"{at:064x}", "versions": f">={bound}"} for at, bound in enumerate(bounds)]
    case["manifest"]["signed"] |= {
        "expires": None,
        "hosts": {"app": {"scheme": "firefox"}},
        "entries": entries,
    }
    cases = [case | {"query": case["query"] | {"version": text}} for text in spellings]
    command = ["node", Path(__file__).with_name("resolve_cases.mjs"), (WEB / "resolve.mjs").as_uri()]
    from_js = json.loads(subprocess.check_output(command, input=json.dumps(cases).encode(), timeout=120))
    assert from_js == list(map(answer, cases))
    # One answer for each gap between the bounds, and `bad-version`.
    assert len(set(map(repr, from_js))) == len(bounds) + 2


@given(st.integers(0, 10**9), st.integers(19, 24), st.booleans())
def test_no_build_is_too_old_for_the_hosts_api(seed, api, by_flag):
    case = make_case(random.Random(seed))
    signed = case["manifest"]["signed"] | {"expires": None}
    case["query"] |= {"version": "141", "api": api if by_flag else None}
    signed["hosts"]["app"]["api"].append({"versions": "*", "api_version": 1 if by_flag else api})
    for entry in in_python(case | {"manifest": {"signatures": [], "signed": signed}}).artifacts:
        assert entry.api_version - entry.snapshot >= api


@needs_node
def test_node_on_musl_gets_no_linux_build():
    """There, Node's report has no version of glibc."""
    case = next(
        c
        for c in map(make_case, map(random.Random, range(99)))
        if isinstance(answer(c), list) and answer(c)[0]
    )
    case["query"].pop("glibc", None)
    musl = "const h = process.report.getReport().header; delete h.glibcVersionRuntime;"
    musl += "process.report.getReport = () => ({ header: h });"
    script = [Path(__file__).with_name("resolve_cases.mjs"), (WEB / "resolve.mjs").as_uri()]
    for options, has_builds in (([], True), (["--import", f"data:text/javascript,{musl}"], False)):
        output = subprocess.check_output(
            ["node", *options, *script], input=json.dumps([case]).encode(), timeout=60
        )
        assert bool(json.loads(output)[0][0]) == has_builds
