"""Runs a map on torch tensors: plans and their caches, gradients, and the registered operators."""
