# The built-in targets, with the same keys as a suite's own (docs/suites.md).
- {name: portable, backend: portable}

- {name: xnnpack-fp32, backend: xnnpack}
- {name: xnnpack-fp16, backend: xnnpack, half: true}
- {name: xnnpack-int8, backend: xnnpack, quantization: {activations: int8}}
- {name: xnnpack-int8-dynamic, extends: xnnpack-int8, quantization: {dynamic: true}}
- {name: xnnpack-8da8w, extends: xnnpack-int8-dynamic, quantization: {group_size: 0}}
- {name: xnnpack-8da4w, extends: xnnpack-int8-dynamic, quantization: {group_size: 32, weights: int4}}

- {name: tosa-fp, backend: tosa, tosa_spec: TOSA-1.0+FP}
- {name: tosa-int, backend: tosa, tosa_spec: TOSA-1.0+INT, quantization: {activations: int8}}
- {name: tosa-int-a16w8, backend: tosa, tosa_spec: TOSA-1.0+INT+int16, quantization: {activations: int16}}

# ExecuTorch's compiler and its runner's build script default to different memory modes, so each
# target states one: that of the runners which ExecuTorch builds for its own tests.
- name: ethos-u55-128
  backend: ethos-u
  accelerator: ethos-u55-128
  system_config: Ethos_U55_High_End_Embedded
  memory_mode: Shared_Sram
  quantization: {activations: int8}
- {name: ethos-u55-32, extends: ethos-u55-128, accelerator: ethos-u55-32}
- {name: ethos-u55-64, extends: ethos-u55-128, accelerator: ethos-u55-64}
- {name: ethos-u55-256, extends: ethos-u55-128, accelerator: ethos-u55-256}
- {name: ethos-u55-128-a16w8, extends: ethos-u55-128, quantization: {activations: int16}}

- name: ethos-u65-256
  backend: ethos-u
  accelerator: ethos-u65-256
  system_config: Ethos_U65_High_End
  memory_mode: Dedicated_Sram_384KB
  quantization: {activations: int8}
- {name: ethos-u65-512, extends: ethos-u65-256, accelerator: ethos-u65-512}

- name: ethos-u85-256
  backend: ethos-u
  accelerator: ethos-u85-256
  system_config: Ethos_U85_SYS_DRAM_Mid
  memory_mode: Dedicated_Sram_384KB
  quantization: {activations: int8}
- {name: ethos-u85-128, extends: ethos-u85-256, accelerator: ethos-u85-128}
- {name: ethos-u85-512, extends: ethos-u85-256, accelerator: ethos-u85-512}
- {name: ethos-u85-1024, extends: ethos-u85-256, accelerator: ethos-u85-1024}
- {name: ethos-u85-2048, extends: ethos-u85-256, accelerator: ethos-u85-2048}
- {name: ethos-u85-256-a16w8, extends: ethos-u85-256, quantization: {activations: int16}}

- {name: vgf-fp, backend: vgf, tosa_spec: TOSA-1.0+FP}
- {name: vgf-int, backend: vgf, tosa_spec: TOSA-1.0+INT, quantization: {activations: int8}}

- {name: cortex-m55, backend: cortex-m, quantization: {activations: int8}}
