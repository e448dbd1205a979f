"""NVIDIA cards: `probe` asks NVML about them, `watcher` repeats that, and `inventory` draws the conclusions."""
