// oidc-provider on loopback: `issuer.mjs DIRECTORY PORT`. Any client may register, and anyone sign in.
import { generateKeyPairSync } from "node:crypto";
import { createRequire } from "node:module";

const [directory, port] = process.argv.slice(2);
const { Provider } = await import(createRequire(`${directory}/`).resolve("oidc-provider"));
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  scopes: ["openid", "offline_access", "notes"],
  clients: [
    {
      client_id: "portal",
      token_endpoint_auth_method: "none",
      redirect_uris: ["http://127.0.0.1:9/back"],
    },
  ],
  extraTokenClaims: () => ({ tenant: "t1" }),
  features: {
    registration: { enabled: true },
    resourceIndicators: {
      getResourceServerInfo: () => ({ scope: "notes", accessTokenFormat: "jwt" }),
    },
  },
}).listen(Number(port), "127.0.0.1");
