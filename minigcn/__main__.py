import sys

from minigcn.cli import run_program

sys.exit(run_program())
