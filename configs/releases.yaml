# The package sets that each ExecuTorch release is tested with, oldest first.
# A suite's `requires` never move them.
common:
  numpy: "2.1.3"
  flatbuffers: "25.2.10"
releases:
  "1.1.0": {torch: "2.10.0", torchao: "0.15.0", ethos-u-vela: "4.5.0", tosa-tools: "2026.2.1"}
  "1.2.0": {torch: "2.11.0", torchao: "0.17.0", ethos-u-vela: "5.0.0", tosa-tools: "2026.2.1"}
  "1.3.1": {torch: "2.12.1", torchao: "0.17.0", ethos-u-vela: "5.0.0", tosa-tools: "2026.2.1"}
  "1.4.1": {torch: "2.13.0", torchao: "0.18.0", ethos-u-vela: "5.1.0", tosa-tools: "2026.5.0"}
  "1.5.1": {torch: "2.14.1", torchao: "0.18.0", ethos-u-vela: "5.1.0", tosa-tools: "2026.5.0"}
  "1.6.0": {torch: "2.15.0", torchao: "0.18.0", ethos-u-vela: "5.2.0", tosa-tools: "2026.5.0"}
