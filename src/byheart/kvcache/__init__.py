"""The prefix cache: prefills a prompt from stored KV blocks or snapshots, and stores what it computes."""
