"""Refitting and scoring the shipped chips on published measurements."""
