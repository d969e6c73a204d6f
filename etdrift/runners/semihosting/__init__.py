"""The contract of Arm's executor_runner: tensors as raw files in a folder, and a log."""
