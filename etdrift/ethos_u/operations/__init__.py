"""The NPU's operations, and the output stage that they share."""
