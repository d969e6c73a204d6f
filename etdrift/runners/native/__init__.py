"""Drives the C++ program in etdrift/runners/native."""
