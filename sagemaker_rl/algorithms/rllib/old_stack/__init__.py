"""Runs callbacks and models that were written for RLlib's old API stack."""
