# What tests/faces/pytorch/ needs. PyTorch's own operator samples import expecttest.
source .ci/debian.sh
need c++ g++
.venv/bin/pip install -q torch==2.13.0 transformers accelerate peft expecttest
