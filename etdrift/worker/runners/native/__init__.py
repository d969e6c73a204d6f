"""Drives the C++ program in etdrift/toolchains/native."""
