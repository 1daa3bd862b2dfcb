"""The programs that run the machines on real sockets. Hundreds start at once: import little."""
