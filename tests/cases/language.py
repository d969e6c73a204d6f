"""Tiny decoders with no tokenizer, and a pass that spoils a cache from one position on."""

import torch
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import PassResult

# The seeded prompts have 8 tokens, so this is where step 5 writes.
SPOILED_POSITION = 12
GPT_NEO = {"attention_types": [[["global", "local"], 1]], "window_size": 12}


def tiny_decoder(kind, **config):
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 2}
    config = transformers.AutoConfig.for_model(kind, vocab_size=64, **(sizes | config))
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def save_llama(folder):
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.LlamaConfig(vocab_size=64, num_hidden_layers=1, initializer_range=0.3, **sizes)
    llama = transformers.LlamaForCausalLM(config).eval()
    llama.save_pretrained(folder)
    return llama


def stops_at_a_position(graph_module):
    """The first write to a cache goes no further than the position before the spoiled one."""
    graph = graph_module.graph
    write = next(
        node for node in graph.nodes if "index_put" in str(node.target) or "index_copy" in str(node.target)
    )
    positions = write.all_input_nodes[1]
    with graph.inserting_before(write):
        held = graph.call_function(ops.edge.aten.clamp.default, (positions, None, SPOILED_POSITION - 1))
    held.meta = dict(positions.meta)
    write.replace_input_with(positions, held)
    graph_module.recompile()
    return PassResult(graph_module, True)
