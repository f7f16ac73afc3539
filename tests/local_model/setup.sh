#!/usr/bin/env bash
# Puts llama.cpp and a small quantized model into the folder $1. It needs micromamba and about 1 GB.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1" && cd "$1"
export HF_HUB_DISABLE_TELEMETRY=1

[ -x llama/bin/llama-server ] || micromamba create --quiet -y -p "$PWD/llama" -c conda-forge 'llama.cpp=*=cpu*'
if [ ! -f model.gguf ]; then
  hf download HuggingFaceTB/SmolLM2-135M-Instruct \
    config.json model.safetensors tokenizer.json tokenizer_config.json --local-dir checkpoint
  python "$here/to_gguf.py" checkpoint unquantized.gguf
  llama/bin/llama-quantize unquantized.gguf partial.gguf Q8_0 1 > /dev/null 2>&1
  mv partial.gguf model.gguf
  rm -r checkpoint unquantized.gguf
fi
