"""The engines that execute a scenario and write its history."""
