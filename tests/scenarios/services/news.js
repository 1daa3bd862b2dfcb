// Publishes news to two queues and a temporary one. `before` reads only one of the two.
const amqp = require("amqplib");

async function main(part) {
  const connection = await amqp.connect(process.env.BROKERLAB_URL);
  const channel = await connection.createConfirmChannel();
  // Not awaited, so that the publishes follow these requests without waiting for their answers.
  channel.assertExchange("news", "fanout");
  for (const queue of ["node.mail", "node.archive"]) {
    channel.assertQueue(queue);
    channel.bindQueue(queue, "news", "");
  }
  const { queue: own } = await channel.assertQueue("", { exclusive: true });
  await channel.bindQueue(own, "news", "");
  for (let number = 0; number < 20; number++) {
    const messageId = `${part}-${number}`;
    channel.publish("news", "", Buffer.from("equal"), { messageId, persistent: true }, (error) => {
      if (!error) console.log("confirmed", messageId);
    });
  }
  await channel.waitForConfirms();
  for (const queue of part === "before" ? ["node.mail"] : ["node.mail", "node.archive"]) {
    let { messageCount: left } = await channel.checkQueue(queue);
    await new Promise((resolve) =>
      channel.consume(queue, (message) => {
        channel.ack(message);
        if (queue === "node.archive") console.log("done", message.properties.messageId);
        if (--left === 0) resolve();
      })
    );
  }
  await channel.close();
  await connection.close();
}

main(process.argv[2]);
