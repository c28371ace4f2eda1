"""Algorithms: arrays in, a small frozen result out."""
