from ortbuild.archive.licences import part_for

FORMAT = b"Format: https://www.debian.org/doc/packaging-manuals/copyright-format/1.0/"
PACKAGE = b"""%s
Upstream-Name: Many

Files: *
Copyright: Everyone
License: A

Files:
 libs/other/*
 libs/other/detail/small.h
Copyright: Ion \xf1
License: B

Files:
 libs/other/shared.h
 libs/small/list.h
Copyright: Pat
License: C or D

License: A
 Text of A.
 .
 More of it.

License: B
 Text of B.

License: D
 Text of D.
""" % FORMAT  # fmt: skip


def test_a_librarys_part_has_its_files_and_the_licences_that_they_name():
    assert part_for("small", PACKAGE).split(b"\n\n") == [
        FORMAT,
        b"Files:\n *\nCopyright: Everyone\nLicense: A",
        b"Files:\n libs/small/list.h\nCopyright: Pat\nLicense: C or D",
        b"License: A\n Text of A.\n .\n More of it.",
        b"License: D\n Text of D.\n",
    ]


def test_any_other_file_stays_whole():
    for text in (PACKAGE, b"MIT\r\n\r\nFiles: libs/many/*\n", b""):
        assert part_for("many", text) == text
