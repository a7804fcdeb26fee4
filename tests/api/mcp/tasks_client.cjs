// The TypeScript SDK's client, with its tasks extension: `tasks_client.cjs DIRECTORY JSON`.
const load = require("node:module").createRequire(`${process.argv[2]}/`);
const { Client, StreamableHTTPClientTransport } = load("@modelcontextprotocol/client");
const { StdioClientTransport } = load("@modelcontextprotocol/client/stdio");
const { TasksClientExtension } = load("@modelcontextprotocol/client/ext/tasks");

async function main({ url, command, calls }) {
  const tasks = new TasksClientExtension();
  const client = new Client(
    { name: "test", version: "1" },
    { versionNegotiation: { mode: "auto" }, extensions: [tasks] },
  );
  await client.connect(
    url
      ? new StreamableHTTPClientTransport(new URL(url))
      : new StdioClientTransport({ command: command[0], args: command.slice(1), env: process.env }),
  );
  await client.listTools(); // so that it checks results against the output schemas
  const seen = [];
  for (const { cancel, ...params } of calls) {
    const answer = await tasks.callTool(params);
    if (cancel) await tasks.cancel(answer.task.taskId);
    seen.push(answer.kind === "task" ? await tasks.waitFor(answer.task.taskId) : answer.result);
  }
  console.log(JSON.stringify(seen));
  await client.close();
}

main(JSON.parse(process.argv[3]));
