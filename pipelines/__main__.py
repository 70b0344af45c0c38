"""`python -m flce.pipelines` is the `flce` command."""

from flce.pipelines.cli import main

main()
