// An ordinary mqtt.js service: `publish TOPIC`, or `subscribe FILTER CLIENT_ID [clean]`.
// It prints its own ledger, a line for each message. It publishes until the file `enough` exists.
const fs = require("fs");
const mqtt = require("mqtt");

const [role, topic, clientId, clean] = process.argv.slice(2);
const ca = process.env.BROKERLAB_CA && fs.readFileSync(process.env.BROKERLAB_CA);

if (role === "publish") {
  const client = mqtt.connect(process.env.BROKERLAB_URL, { ca, reconnectPeriod: 50 });
  let sent = 0;
  let open = 0;
  client.once("connect", () => console.log("publishing"));
  client.on("error", () => {});
  const timer = setInterval(() => {
    if (fs.existsSync(`${process.env.BROKERLAB_RUN_DIR}/enough`)) {
      if (open === 0) {
        clearInterval(timer);
        client.end();
      }
      return;
    }
    const body = `${topic} ${sent++}`;
    open++;
    client.publish(topic, body, { qos: 1 }, (error) => {
      if (!error) console.log(`confirmed ${body}`);
      open--;
    });
  }, 20);
} else {
  const client = mqtt.connect(process.env.BROKERLAB_URL, {
    ca,
    clientId,
    clean: Boolean(clean),
    protocolVersion: 5,
    properties: { sessionExpiryInterval: clean ? 0 : 3600 },
    reconnectPeriod: 1000,
  });
  client.on("error", () => {});
  client.on("message", (_, body) => console.log(`received ${body}`));
  client.subscribe(topic, { qos: 1 }, () => {
    console.log("subscribed");
    client.on("connect", () => console.log("subscribed again")); // which it does by itself
  });
}
