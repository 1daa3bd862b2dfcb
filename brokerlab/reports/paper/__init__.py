"""Figures and tables for a paper: one column wide, legible in grey, each with its numbers."""
