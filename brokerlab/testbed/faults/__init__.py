"""The kinds of fault, their targets, and the cluster's recovery from them."""
