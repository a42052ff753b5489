"""`python -m ortbuild`."""

from ortbuild.cli.main import main

main()
