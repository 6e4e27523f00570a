"""What a pipeline is asked to do: its source, its operations and its output paths."""
