"""The accounting for AMQP: routes each publish, and follows its copies through the queues."""
