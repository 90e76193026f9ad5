"""Speed and memory, each against a peer in the same run. Run them on an idle machine."""
