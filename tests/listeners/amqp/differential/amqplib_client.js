// Reads one call a line, as a JSON array, and answers each with a line of JSON.
const amqp = require("amqplib");
const readline = require("node:readline");

let channel;

const read = ({ fields, content, properties }) => [
  fields.deliveryTag,
  fields.routingKey,
  content.toString(),
  properties.headers,
  properties.priority,
  properties.messageId,
];

const calls = {
  async connect(url) {
    const connection = await amqp.connect(url, { noDelay: true });
    connection.on("error", () => {}); // a failover resets it, and the test then ends this process
    channel = await connection.createConfirmChannel();
  },
  async declare_exchange(name, kind) {
    await channel.assertExchange(name, kind);
  },
  async declare_queue(name, args) {
    await channel.assertQueue(name, { arguments: args });
  },
  async bind(target, source, key, args, toExchange) {
    await channel[toExchange ? "bindExchange" : "bindQueue"](target, source, key, args);
  },
  async unbind(target, source, key, args, toExchange) {
    await channel[toExchange ? "unbindExchange" : "unbindQueue"](target, source, key, args);
  },
  async purge(queue) {
    await channel.purgeQueue(queue);
  },
  async delete_queue(queue) {
    await channel.deleteQueue(queue);
  },
  publish(exchange, key, body, { delivery_mode: deliveryMode, message_id: messageId, ...rest }) {
    const options = { deliveryMode, messageId, ...rest };
    return new Promise((done) =>
      channel.publish(exchange, key, Buffer.from(body), options, (error) => done(!error)),
    );
  },
  settle(deliveryTag, outcome) {
    const message = { fields: { deliveryTag } };
    if (outcome === "ack") channel.ack(message);
    else channel.nack(message, false, outcome === "requeue");
  },
  async sync(queue) {
    return (await channel.checkQueue(queue)).messageCount;
  },
  async get_all(queue) {
    const got = [];
    for (let message; (message = await channel.get(queue)); ) got.push(read(message));
    return got;
  },
  async consume(queue) {
    const got = [];
    const count = await calls.sync(queue);
    let arrived = () => {};
    const { consumerTag } = await channel.consume(queue, (message) => {
      got.push(read(message));
      arrived();
    });
    while (got.length < count) await new Promise((done) => (arrived = done));
    await channel.cancel(consumerTag);
    return [...got, ...(await calls.get_all(queue))];
  },
};

(async () => {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [name, ...args] = JSON.parse(line);
    console.log(JSON.stringify((await calls[name](...args)) ?? null));
  }
})();
