"""The parts of the overlapping-fault benchmark. They share nothing with the checkers."""
