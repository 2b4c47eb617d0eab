# NVIDIA's aiperf, which measures `npu llm serve` in tests/llm/. It gets an environment of its own
# outside the checkout.
aiperf="${XDG_CACHE_HOME:-$HOME/.cache}/npucli-tests/aiperf"
if [ ! -x "$aiperf/bin/aiperf" ]; then
    python3 -m venv --clear "$aiperf"
    "$aiperf/bin/pip" install -q --no-compile aiperf==0.13.0
fi
export NPU_TEST_AIPERF="$aiperf/bin/aiperf"
