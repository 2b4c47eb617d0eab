"""The simulated pyACL. See docs/acl.md in npucli."""

import sys

from _npu_simulator import face

face("acl.package").fill(sys.modules[__name__])
del face, sys
