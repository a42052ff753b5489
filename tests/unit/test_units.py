import pytest

from ortbuild.util.errors import InputError
from ortbuild.util.units import format_size, parse_age, parse_size


def test_sizes():
    typed = ("12MB", "12 mb", "12M", "12000kB", "0.012GB", "12000000", "12,000,000", "12_000_000 B")
    assert {parse_size(text) for text in typed} == {12_000_000}
    assert (parse_size("1.5MiB"), parse_size("8.2MB")) == (1_572_864, 8_200_000)
    assert [format_size(count) for count in (999, 12_602_400)] == ["999 B", "12.60 MB"]


def test_ages():
    assert [parse_age(text) for text in ("90min", "12H", "30 days", "2w")] == [5400, 43200, 2592000, 1209600]


@pytest.mark.parametrize("text", ["", "MB", "-1", "1,5MB", "1,500MB", "12 parsecs", "nan"])
def test_bad_sizes(text):
    with pytest.raises(InputError):
        parse_size(text)


@pytest.mark.parametrize("text", ["30", "1m"])
def test_an_age_needs_a_unit_with_one_meaning(text):
    with pytest.raises(InputError):
        parse_age(text)
