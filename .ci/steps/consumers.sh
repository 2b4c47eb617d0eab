# Other people's monitors, unmodified, which tests/faces/test_consumers.py points at our server.
# Each has an environment of its own outside the checkout: two install a package of the same name.
# A file in .ci/consumers/ pins all that its environment holds. Those of gpustack and vllm-ascend
# leave out the dependencies, such as torch, that their readers of npu-smi do not import.
export NPU_TEST_CONSUMERS="${NPU_TEST_CONSUMERS:-${XDG_CACHE_HOME:-$HOME/.cache}/npucli-tests/consumers}"

source .ci/debian.sh
need cc gcc libc6-dev

for pins in .ci/consumers/*.txt; do
    consumer="$NPU_TEST_CONSUMERS/$(basename "$pins" .txt)"
    if ! cmp -s "$pins" "$consumer/installed" || [ ! -x "$consumer/bin/python" ]; then
        python3 -m venv --clear --without-pip "$consumer"
        .venv/bin/python -m pip --python "$consumer/bin/python" install -q --no-deps --no-compile -r "$pins"
        cp "$pins" "$consumer/installed"
    fi
done
