import sys

from slabwise._cli.main import program

sys.exit(program())
