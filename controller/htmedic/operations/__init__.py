"""What a person asks for: acting by hand, a dry run, one-shot repair, doctor and replay."""
