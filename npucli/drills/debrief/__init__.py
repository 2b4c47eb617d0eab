"""The debrief of a drill: as a record, in words, and as a page."""
