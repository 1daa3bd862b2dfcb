"""Link discovery and ordinary switching."""
