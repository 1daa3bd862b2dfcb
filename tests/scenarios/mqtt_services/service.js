// An ordinary mqtt.js service: `publish TOPIC COUNT`, or `subscribe FILTER CLIENT_ID [clean]`.
// It prints its own ledger, a line for each message.
const fs = require("fs");
const mqtt = require("mqtt");

const [role, topic, argument, clean] = process.argv.slice(2);
const ca = process.env.BROKERLAB_CA && fs.readFileSync(process.env.BROKERLAB_CA);

if (role === "publish") {
  const client = mqtt.connect(process.env.BROKERLAB_URL, { ca, reconnectPeriod: 50 });
  let sent = 0;
  let open = Number(argument);
  client.on("error", () => {});
  const timer = setInterval(() => {
    const body = `${topic} ${sent}`;
    client.publish(topic, body, { qos: 1 }, (error) => {
      if (!error) console.log(`confirmed ${body}`);
      if (--open === 0) client.end();
    });
    if (++sent === Number(argument)) clearInterval(timer);
  }, 20);
} else {
  const client = mqtt.connect(process.env.BROKERLAB_URL, {
    ca,
    clientId: argument,
    clean: Boolean(clean),
    protocolVersion: 5,
    properties: { sessionExpiryInterval: clean ? 0 : 3600 },
    reconnectPeriod: 1000,
  });
  client.on("error", () => {});
  client.on("message", (_, body) => console.log(`received ${body}`));
  client.subscribe(topic, { qos: 1 }, () => console.log("subscribed"));
}
