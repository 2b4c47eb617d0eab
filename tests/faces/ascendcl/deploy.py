"""A deployment program, as people write them: `python deploy.py MODEL INPUT.npy OUTPUT.npy`."""

import subprocess
import sys

import acl
import numpy as np


def check(ret):
    if ret:
        sys.exit(f"failed with {ret}")


def dataset_of(sizes):
    dataset, pointers = acl.mdl.create_dataset(), []
    for size in sizes:
        pointer, ret = acl.rt.malloc(size, 0)
        check(ret)
        check(acl.mdl.add_dataset_buffer(dataset, acl.create_data_buffer(pointer, size))[1])
        pointers.append(pointer)
    return dataset, pointers


check(acl.init())
check(acl.rt.set_device(1))
context, ret = acl.rt.create_context(1)
model, ret = acl.mdl.load_from_file(sys.argv[1])
check(ret)
desc = acl.mdl.create_desc()
check(acl.mdl.get_desc(desc, model))
size = acl.mdl.get_input_size_by_index(desc, 0)
sizes = [acl.mdl.get_output_size_by_index(desc, n) for n in range(acl.mdl.get_num_outputs(desc))]
inputs, [source] = dataset_of([size])
outputs, targets = dataset_of(sizes)
check(acl.rt.memcpy(source, size, acl.util.bytes_to_ptr(np.load(sys.argv[2]).tobytes()), size, 1))
check(acl.mdl.execute(model, inputs, outputs))
host, ret = acl.rt.malloc_host(sizes[0])
check(acl.rt.memcpy(host, sizes[0], targets[0], sizes[0], 2))
dims = acl.mdl.get_output_dims(desc, 0)[0]["dims"]
np.save(sys.argv[3], np.frombuffer(acl.util.ptr_to_bytes(host, sizes[0]), np.float32).reshape(dims))
subprocess.run(["npu-smi", "info"], check=True)
for pointer in (source, *targets):
    check(acl.rt.free(pointer))
check(acl.mdl.unload(model))
check(acl.rt.destroy_context(context))
check(acl.rt.reset_device(1))
check(acl.finalize())
