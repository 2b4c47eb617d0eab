"""Where programs find `InferSession`."""

from _npu_simulator import face

InferSession = face("acl.infer").InferSession
