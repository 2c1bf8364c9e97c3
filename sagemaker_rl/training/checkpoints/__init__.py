"""Saves a trial, and finds and checks what it goes on from."""
