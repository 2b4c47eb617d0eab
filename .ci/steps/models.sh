# The real models that tests/models/ compares with onnxruntime. Their exports need torch, so they
# are made in an environment of their own, once, outside the checkout.
export NPU_TEST_MODELS="${NPU_TEST_MODELS:-${XDG_CACHE_HOME:-$HOME/.cache}/npucli-tests/models}"
for model in resnet50 bert-base gpt2 vit-base t5-encoder distilbert smollm2; do
    if [ ! -f "$NPU_TEST_MODELS/$model.onnx" ]; then
        exporter=$(mktemp -d)
        python3 -m venv "$exporter"
        "$exporter/bin/pip" install -q torch==2.13.0 transformers onnx onnxscript pillow
        "$exporter/bin/python" tests/models/export.py "$NPU_TEST_MODELS"
        rm -rf "$exporter"
    fi
done
