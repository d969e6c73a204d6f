base: {checkpoint: llama.pth, params: params.json}
model: {use_kv_cache: true, use_sdpa_with_kv_cache: true}
quantization: {qmode: 8da4w, group_size: 32, use_hqq: false}
export: {max_seq_length: 16, max_context_length: 16, output_name: llama.pte}
backend: {xnnpack: {enabled: true, extended_ops: true}}
