"""Texts and images as vectors, from a pretrained encoder."""
