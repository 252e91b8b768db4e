"""`star-dist tune` for `ray job submit`, with the same arguments."""

import sys

from star_dist.cli import main

if __name__ == "__main__":
    main(["tune", *sys.argv[1:]])
