"""`star-dist predict --sharded` for `ray job submit`, with the same arguments."""

import sys

from star_dist.cli import main

if __name__ == "__main__":
    main(["predict", "--sharded", *sys.argv[1:]])
