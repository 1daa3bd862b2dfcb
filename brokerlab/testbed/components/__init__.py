"""The programs that make up a lab's cluster: brokers, controllers, listeners and HAProxy."""
