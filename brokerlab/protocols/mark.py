"""The client property by which the tap knows the lab's own clients, which keep their own record."""

BUILT_IN_MARK = ("product", "brokerlab")
