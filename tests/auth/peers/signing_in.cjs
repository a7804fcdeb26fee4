// The TypeScript SDK's client: `signing_in.cjs DIRECTORY 1|2 URL REDIRECT`. It prints the address
// that a browser must open, reads where the browser ended, and prints what a tool answers.
const [directory, major, url, redirectUrl] = process.argv.slice(2);
const load = require("node:module").createRequire(`${directory}/`);
const modules =
  major === "1" ? ["index", "auth", "streamableHttp"].map((name) => `sdk/client/${name}.js`) : ["client"];
const sdk = Object.assign({}, ...modules.map((name) => load(`@modelcontextprotocol/${name}`)));

const kept = {};
const authProvider = {
  redirectUrl,
  clientMetadata: { redirect_uris: [redirectUrl], token_endpoint_auth_method: "none" },
  redirectToAuthorization: (address) => console.log(String(address)),
};
for (const name of ["ClientInformation", "Tokens", "CodeVerifier", "DiscoveryState"]) {
  authProvider[`save${name}`] = (value) => void (kept[name] = value);
  authProvider[name[0].toLowerCase() + name.slice(1)] = () => kept[name];
}

async function main() {
  const transport = () => new sdk.StreamableHTTPClientTransport(new URL(url), { authProvider });
  const newClient = () => new sdk.Client({ name: "test", version: "1" });
  const first = transport();
  await newClient()
    .connect(first)
    .catch((error) => {
      if (!(error instanceof sdk.UnauthorizedError)) throw error;
    });
  const answer = new URL(require("node:fs").readFileSync(0, "utf8")).searchParams;
  await first.finishAuth(major === "1" ? answer.get("code") : answer);
  const client = newClient();
  await client.connect(transport());
  const result = await client.callTool({ name: "notes__work", arguments: { n: 1 } });
  console.log(JSON.stringify(result.structuredContent));
  await client.close();
}

main();
