"""Python runs this at the start of every process under scripts/test, Ray's included.

Those processes spend most of their time on imports, and a quarter of that on searching the new
objects for cycles.
"""

import gc

gc.set_threshold(40_000)
