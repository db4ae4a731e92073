// The peer for draining SQS: node sqs_consumer.cjs QUEUE-URL CONSUMERS
const { SQSClient } = require("@aws-sdk/client-sqs");
const { Consumer } = require("sqs-consumer");

const [queueUrl, consumers] = process.argv.slice(2);
const requestHandler = { httpAgent: { keepAlive: true, maxSockets: Infinity } };
const sqs = new SQSClient({ region: "us-east-1", endpoint: new URL(queueUrl).origin, md5: false, requestHandler });
const handleMessageBatch = async (messages) => messages.filter((message) => JSON.parse(message.Body));

for (let index = 0; index < Number(consumers); index++) {
  Consumer.create({ queueUrl, sqs, batchSize: 10, handleMessageBatch }).start();
}
