"""The faces that real tools expect: npu-smi, hccn_tool and libdcmi, and cloning from npu-smi."""
