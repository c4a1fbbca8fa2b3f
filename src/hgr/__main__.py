"""`python -m hgr` is the `hgr` command."""

from hgr.cli.main import main

main()
