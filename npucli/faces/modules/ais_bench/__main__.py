"""`python -m ais_bench`."""

import sys

from _npu_simulator import face

sys.exit(face("acl.bench").main(sys.argv[1:]))
