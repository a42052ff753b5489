import math
import os
import time

import pytest

from ortbuild.util import pruning
from ortbuild.util.pruning import PrunePolicy, list_entries, prune

EVERYTHING = PrunePolicy(unused_since=math.inf)
DAY = 86400


def put(cache, name, size=10, days=0):
    path = cache.root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bytes(size))
    for each in (path, cache.root.joinpath(*name.split("/")[:2])):
        os.utime(each, (time.time() - days * DAY,) * 2)
    return path


def names(entries):
    return [f"{entry.area}/{entry.name}" for entry in entries]


def test_show_and_the_default_prune(ortbuild, cache):
    put(cache, "downloads/old", 100, days=31)
    put(cache, "builds/recent/archive", 20, days=29)
    put(cache, "builds/.killed.0a1b2c3d.tmp/half", 3)
    put(cache, "objects/a/old", 1000, days=31)
    put(cache, "objects/b/new", 4)
    with cache.entry_lock("builds", "recent"):
        shown = ortbuild("cache", "--json").json
    areas = {area["name"]: area for area in shown["areas"]}
    assert shown["bytes"] == 1127
    assert [(entry["bytes"], entry["in_use"]) for entry in areas["builds"]["entries"]] == [
        (20, True),
        (3, False),
    ]
    assert [entry["bytes"] for entry in areas["objects"]["entries"]] == [1004]
    assert "1.13 kB" in ortbuild("cache").stdout

    assert "Would free 1.10 kB, leaving 24 B" in ortbuild("cache", "prune", "--dry-run").stdout
    assert ortbuild("cache", "prune", "--json").json["freed"] == 1103
    assert ortbuild("cache", "prune", "--all", "--older-than", "1d").status == 2
    assert ortbuild("cache", "prune", "--older-than", "1w", "--json").json["freed"] == 20
    assert ortbuild("cache", "--json", "prune", "--max-size", "0").json["freed"] == 4


def test_a_missing_cache_is_empty_and_stays_missing(cache):
    assert list_entries(cache) == prune(cache, EVERYTHING).removed == ()
    assert not cache.root.exists()


def test_max_size_goes_by_last_use_and_skips_what_is_in_use(cache):
    for days, name in enumerate(["objects/new", "builds/b", "objects/old", "downloads/a", "git/busy"]):
        put(cache, name, days=days)
    with cache.entry_lock("git", "busy"):
        pruned = prune(cache, PrunePolicy(max_bytes=30))
    assert (names(pruned.in_use), pruned.bytes_left) == (["git/busy"], 30)
    left = {path.name for path in cache.root.glob("*/*") if path.parent.name != "locks"}
    assert left == {"new", "b", "busy"}


def test_scratch_of_a_running_job_stays(cache):
    scratch = put(cache, "downloads/.a.tar.gz.0a1b2c3d.tmp")
    with cache.entry_lock("downloads", "a.tar.gz"):
        assert prune(cache, EVERYTHING).removed == ()
    prune(cache, PrunePolicy())
    assert not scratch.exists()


def test_toolchains_stay_while_any_build_runs(cache):
    put(cache, "toolchains/clang/bin")
    with cache.entry_lock("work", "has-no-folder-yet"):
        assert names(prune(cache, EVERYTHING).in_use) == ["toolchains/clang"]
    assert names(prune(cache, EVERYTHING).removed) == ["toolchains/clang"]


def test_links_are_not_followed_and_unrelated_files_are_left(cache, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "precious").write_bytes(bytes(100_000))
    unrelated = [put(cache, "notes/mine"), put(cache, "README"), outside / "precious"]
    put(cache, "work/a/file")
    put(cache, "objects/file")
    for name in ("downloads", "work/link", "work/a/link", "objects/link"):
        (cache.root / name).symlink_to(outside)
    assert sum(entry.bytes for entry in prune(cache, EVERYTHING).removed) < 100_000
    assert all(path.exists() for path in unrelated)
    assert list_entries(cache) == ()


def test_a_kill_while_deleting_leaves_no_half_entry(cache, monkeypatch):
    def killed(_path):
        raise KeyboardInterrupt

    entry = put(cache, "builds/a/archive").parent
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pruning, "remove", killed)
        prune(cache, EVERYTHING)
    assert not entry.exists()
    assert [each.lock_name for each in prune(cache, PrunePolicy()).removed] == ["a"]


def test_an_entry_used_since_the_listing_stays(cache, monkeypatch):
    path = put(cache, "downloads/a", days=40)
    listed = list_entries(cache)
    monkeypatch.setattr(pruning, "_deletable", lambda _cache: listed)
    os.utime(path)
    assert prune(cache, PrunePolicy(unused_since=time.time() - DAY)).in_use == listed
    assert path.exists()
