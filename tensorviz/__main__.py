"""`python -m tensorviz`, which is the `tensorviz` command."""

from tensorviz.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
