"""The programs behind the built-in workloads. They run on lab hosts, and import little."""
