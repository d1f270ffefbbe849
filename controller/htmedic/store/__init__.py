"""What the controller keeps: `state.db` for pool state and the journal, and `history/` for samples."""
