import pytest
from hypothesis import given
from hypothesis import strategies as st

from ortbuild.compile.scan import ScannedSource


@pytest.mark.parametrize(
    ("code", "declared"),
    [
        ("static int Helper(int a) { int local; return a; }", {"Helper"}),
        ("int Shared() { return 1; }", set()),
        ("Status Conv::Compute(Context* c) const { return {}; }", set()),
        ("namespace a { namespace { void Hidden() {} int count = 0; } }", {"a::Hidden", "a::count"}),
        ("namespace a::b { constexpr std::array<int, 2> kShape{1, 2}; }", {"a::b::kShape"}),
        ("template <typename T, int N = 3> T Sum(T a) { return a; }", {"Sum"}),
        ("template <> int Sum<int>(int a) { return a; }", set()),
        ("struct Tile final : Base<int> { void Member() {} };", {"Tile"}),
        ("class Declared;", set()),
        ("enum Kind { kNone = 0, kSome };", {"Kind", "kNone", "kSome"}),
        ("enum class Kind { kNone };", {"Kind"}),
        ("void Take(enum Kind kind) { return; }", set()),
        ("const struct { int a; } kTable = {1};", set()),
        ("using Row = std::vector<int>; using std::string; using namespace x;", {"Row"}),
        ("REGISTER_KERNEL(Add, float)\nstatic bool After() { return true; }", {"After"}),
        ('extern "C" { static int Inner; }', {"Inner"}),
        ("// static int a;\nstatic auto b = \"{\"; /* } */ static char c = '}';", {"b", "c"}),
        ('static auto raw = R"x( { " )x"; static int d;', {"raw", "d"}),
        ("#define OPEN \\\n  static int in_macro; {\nstatic int e;", {"e"}),
    ],
)
def test_declared_names(code, declared):
    assert ScannedSource(code).declared == declared


def test_members_are_not_mentions():
    assert ScannedSource("f(a.member, b->other, c::name);").mentioned == {"f", "a", "b", "c", "name"}


def test_only_macros_ahead_of_an_include_configure_headers():
    names = ScannedSource('#define EARLY 1\r\n#include "a.h"\r\n#define LATE 2\r\n#undef OTHER\r\n')
    assert (names.configuration_macros, names.macros) == ({"EARLY"}, ("EARLY", "LATE", "OTHER"))


@pytest.mark.parametrize(
    ("code", "guarded"),
    [
        ("// Licence\n#pragma once\n", True),
        ("/* Licence */\n#ifndef A_H\n#define A_H\n#endif\n", True),
        ("#ifndef __has_feature\n#define __has_feature(x) 0\n#endif\n", False),
        ("struct A {};\n", False),
    ],
)
def test_guards(code, guarded):
    assert ScannedSource(code).guarded == guarded


_PIECES = [
    "{",
    "}",
    ";",
    "(",
    ")",
    "<",
    ">",
    '"',
    "'",
    "/*",
    "\n#",
    "\\\n",
    "namespace ",
    "enum ",
    "static x",
]


@given(st.lists(st.sampled_from(_PIECES), max_size=40).map("".join))
def test_any_text_can_be_read_and_what_precedes_it_is_found(text):
    assert "first" in ScannedSource(f"static int first;\n{text}").private
