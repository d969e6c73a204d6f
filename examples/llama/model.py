"""ExecuTorch's own Llama, small and with random weights. Running this file saves its checkpoint."""

import json
from pathlib import Path

import torch
from executorch.examples.models.llama.llama_transformer import construct_transformer
from executorch.examples.models.llama.model_args import ModelArgs
from executorch.examples.models.llama.source_transformation import custom_kv_cache, sdpa

HERE = Path(__file__).parent
CONTEXT = 16


def transformer():
    sizes = json.loads((HERE / "params.json").read_text())
    cache = {"use_kv_cache": True, "use_sdpa_with_kv_cache_op": True, "enable_dynamic_shape": True}
    return construct_transformer(ModelArgs(max_seq_len=CONTEXT, max_context_len=CONTEXT, **cache, **sizes))


def step(tokens, position):
    return {"tokens": torch.tensor([tokens]), "attn_options": {"input_pos": torch.tensor([position])}}


def llama():
    module = transformer()
    module.load_state_dict(torch.load(HERE / "llama.pth"))
    # These also load the kernels of llama::custom_sdpa and llama::update_cache into the host runtime.
    module = custom_kv_cache.replace_kv_cache_with_custom_kv_cache(sdpa.replace_sdpa_with_custom_op(module))
    return {
        "module": module,
        "inputs": [step([2, 3, 4], 0), step([17], 3), step([99], 4), step([5], 5)],
        "sequence": True,
        "dynamic_shapes": ({1: torch.export.Dim("tokens", max=CONTEXT - 1)}, {"input_pos": None}),
        "scores_output": 0,
    }


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.save(transformer().state_dict(), HERE / "llama.pth")
