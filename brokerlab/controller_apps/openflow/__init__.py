"""Flow rules as plain data, and the OpenFlow 1.3 connections that carry them."""
