"""Carries the steps of `federation` over NVIDIA FLARE."""
