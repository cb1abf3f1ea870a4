"""Removing old versions from a base, and old checkpoints from a training folder."""
