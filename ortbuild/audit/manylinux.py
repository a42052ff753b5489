"""Which libstdc++ comes with each glibc, by the manylinux policies."""

from ortbuild.util.units import version_numbers

_GLIBCXX = {
    "2.17": "3.4.19",
    "2.24": "3.4.22",
    "2.27": "3.4.24",
    "2.31": "3.4.28",
    "2.34": "3.4.29",
    "2.35": "3.4.30",
    "2.39": "3.4.33",
}


def libstdcxx_with(glibc: str) -> str:
    """The newest GLIBCXX symbol version that every distribution with this glibc has."""
    older = [each for since, each in _GLIBCXX.items() if version_numbers(since) <= version_numbers(glibc)]
    return (older or [_GLIBCXX["2.17"]])[-1]


def glibc_with(libstdcxx: str) -> str:
    """The reverse. For a version that is newer than the table, its last."""
    enough = (
        since for since, each in _GLIBCXX.items() if version_numbers(each) >= version_numbers(libstdcxx)
    )
    return next(enough, list(_GLIBCXX)[-1])
